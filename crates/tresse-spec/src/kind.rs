//! The kinds of parameter, and their types in each language.

/// Handles, each with the word that stands for it in function names.
pub(crate) const HANDLES: [(&str, &str); 11] = [
    ("comm", "Comm"),
    ("datatype", "Type"),
    ("errhandler", "Errhandler"),
    ("file", "File"),
    ("group", "Group"),
    ("info", "Info"),
    ("message", "Message"),
    ("op", "Op"),
    ("request", "Request"),
    ("session", "Session"),
    ("win", "Win"),
];

/// Integers whose values differ between ABIs. Each has a section in `constants.txt`.
pub(crate) const CODED: [&str; 25] = [
    "t_cb_safety",
    "t_source_order",
    "verbosity",
    "binding",
    "scope",
    "pvar_class",
    "amode",
    "assert",
    "combiner",
    "comparison",
    "darg",
    "distribution",
    "error",
    "flavor",
    "model",
    "keyval",
    "lock_type",
    "order",
    "rank",
    "split_type",
    "tag",
    "thread_level",
    "topology",
    "typeclass",
    "whence",
];

/// Callbacks, each with its C type.
pub(crate) const CALLBACKS: [(&str, &str); 19] = [
    ("user_function", "MPI_User_function"),
    ("comm_handler", "MPI_Comm_errhandler_function"),
    ("file_handler", "MPI_File_errhandler_function"),
    ("session_handler", "MPI_Session_errhandler_function"),
    ("win_handler", "MPI_Win_errhandler_function"),
    ("comm_copy", "MPI_Comm_copy_attr_function"),
    ("comm_delete", "MPI_Comm_delete_attr_function"),
    ("type_copy", "MPI_Type_copy_attr_function"),
    ("type_delete", "MPI_Type_delete_attr_function"),
    ("win_copy", "MPI_Win_copy_attr_function"),
    ("win_delete", "MPI_Win_delete_attr_function"),
    ("request_query", "MPI_Grequest_query_function"),
    ("request_free", "MPI_Grequest_free_function"),
    ("request_cancel", "MPI_Grequest_cancel_function"),
    ("datarep_conversion", "MPI_Datarep_conversion_function"),
    ("datarep_extent", "MPI_Datarep_extent_function"),
    ("t_event_callback", "MPI_T_event_cb_function"),
    ("t_event_free", "MPI_T_event_free_cb_function"),
    ("t_event_dropped", "MPI_T_event_dropped_cb_function"),
];

#[derive(Clone, Copy)]
pub(crate) struct Kind {
    pub name: &'static str,
    /// The type in the standard ABI.
    pub rust: &'static str,
    /// One value is a pointer that the call may write through, so a direction adds no level of indirection.
    pub is_pointer: bool,
    /// It belongs to a large-count twin.
    large: bool,
}

pub(crate) fn camel_case(name: &str) -> String {
    name.split('_').map(|word| word[..1].to_uppercase() + &word[1..]).collect()
}

impl Kind {
    pub fn named(name: &'static str, large: bool) -> Self {
        let mut kind =
            Self { name, rust: "", is_pointer: matches!(name, "buffer" | "string" | "weights" | "errcodes"), large };
        kind.rust = match name {
            // `count` and `displ` are integers and `span` an address, until a large-count twin widens them.
            "count" | "span" if large => "i64",
            "displ" if large => "isize",
            "large" | "offset" | "view_start" => "i64",
            "aint" | "span" => "isize",
            // `index` counts from 1 in Fortran; `length` is that of the string before it.
            "int" | "count" | "displ" | "bool" | "index" | "length" => "c_int",
            "double" => "f64",
            "range" => "[c_int; 3]",
            "status" => "Status",
            "string" => "*mut c_char",
            "weights" | "errcodes" => "*mut c_int",
            // A `buffer` or an `address` may be a sentinel such as MPI_IN_PLACE; a `pointer` is only carried.
            "buffer" | "address" | "pointer" | "argc_reference" | "argv_reference" | "argv" | "argvs" => "*mut c_void",
            _ if kind.is_handle() => "Handle",
            _ if CODED.contains(&name) => "c_int",
            _ if kind.is_callback() => "Callback",
            _ if name.starts_with("t_") => "*mut c_void",
            _ => panic!("no kind is named {name}"),
        };
        kind
    }

    pub fn is_handle(self) -> bool {
        HANDLES.iter().any(|(name, _)| *name == self.name)
    }

    pub fn is_callback(self) -> bool {
        CALLBACKS.iter().any(|(name, _)| *name == self.name)
    }

    /// Whether it is a callback that is translated by itself. The others are by their functions, which are `special`.
    fn is_trampolined(self) -> bool {
        self.is_callback() && !["_copy", "_delete", "request_"].iter().any(|part| self.name.contains(part))
    }

    /// The type in `tresse_front::value` that translates it, if it differs between ABIs.
    pub fn translator(self) -> Option<String> {
        let by_address = matches!(self.name, "buffer" | "address" | "weights" | "view_start" | "t_pvar_handle")
            || self.is_trampolined();
        (by_address || self.is_handle() || CODED.contains(&self.name))
            .then(|| format!("value::{}", camel_case(self.name)))
    }

    /// The type of one value in C.
    pub fn c_type(self) -> String {
        if let Some((name, function)) = CALLBACKS.iter().find(|(name, _)| *name == self.name) {
            let has_twin = self.large && matches!(*name, "user_function" | "datarep_conversion");
            return format!("{function}{} *", if has_twin { "_c" } else { "" });
        }
        match (self.name, self.rust) {
            (name, _) if name.starts_with("t_") => return format!("MPI_T_{}", &name[2..]),
            (name, "Handle" | "Status") => return format!("MPI_{}", camel_case(name)),
            ("argc_reference", _) => "int *",
            ("argv", _) => "char **",
            ("argv_reference" | "argvs", _) => "char ***",
            ("offset" | "view_start", _) => "MPI_Offset",
            (_, "i64") => "MPI_Count",
            (_, "isize") => "MPI_Aint",
            (_, "f64") => "double",
            (_, "*mut c_char") => "char *",
            (_, "*mut c_int") => "int *",
            (_, "*mut c_void") => "void *",
            _ => "int",
        }
        .to_owned()
    }
}
