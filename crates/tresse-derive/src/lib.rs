//! `#[derive(Plain)]`, which the `tresse` crate offers and describes.

use proc_macro::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error};

/// Lets a struct be sent, if its fields can be and it has no padding.
#[proc_macro_derive(Plain)]
pub fn derive_plain(input: TokenStream) -> TokenStream {
    let DeriveInput { ident: name, generics, data, .. } = syn::parse_macro_input!(input);
    let refuse = |reason| Error::new_spanned(&name, reason).into_compile_error().into();
    let Data::Struct(data) = data else { return refuse("only a struct can be Plain, since any bytes may arrive") };
    if !generics.params.is_empty() {
        return refuse("a generic struct cannot be checked for padding; derive Plain for a concrete one");
    }
    let fields: Vec<_> = data.fields.iter().map(|field| &field.ty).collect();
    let padded = format!("{name} has padding between or after its fields; add a field that fills it");
    let checked = quote! {
        const _: () = {
            const fn size_of_plain<T: ::tresse::Plain>() -> usize {
                ::core::mem::size_of::<T>()
            }
            ::core::assert!(::core::mem::size_of::<#name>() == 0 #(+ size_of_plain::<#fields>())*, #padded);
        };
        unsafe impl ::tresse::Plain for #name {}
    };
    checked.into()
}
