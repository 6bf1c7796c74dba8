//! What handles name, beyond what the layers below keep.

use crate::attributes::Attributes;
use crate::calls::buffered::Attachment;
use crate::prelude::*;
use crate::table::share;
use smallvec::SmallVec;
use std::{ffi::CString, ops::Deref};
use tresse_layout::Operator;
use tresse_mpi::Arrival;

pub(crate) type Comm = Ref<CommObject>;
pub(crate) type Type = Ref<TypeObject>;
pub(crate) type Group = Ref<tresse_mpi::Group>;
pub(crate) type Op = Ref<Operation>;
pub(crate) type Info = Ref<Hints>;

pub(crate) struct CommObject {
    pub inner: Rc<tresse_mpi::Comm>,
    pub name: RefCell<CString>,
    pub handler: RefCell<Shared<Handler>>,
    pub hints: Hints,
    pub attributes: Attributes,
    pub attachment: Attachment,
    /// That of the session which it comes from.
    pub session_attachment: Option<Rc<Attachment>>,
}

impl CommObject {
    pub fn new(inner: Rc<tresse_mpi::Comm>, handler: Shared<Handler>) -> Self {
        let (name, hints, attributes) = Default::default();
        Self {
            inner,
            name,
            handler: handler.into(),
            hints,
            attributes,
            attachment: Attachment::new(),
            session_attachment: None,
        }
    }

    /// A communicator made from this one, whose error handler it inherits.
    pub fn derive(&self, inner: Rc<tresse_mpi::Comm>) -> Shared<Self> {
        share(Self {
            session_attachment: self.session_attachment.clone(),
            ..Self::new(inner, self.handler.borrow().clone())
        })
    }

    pub fn require_intra(&self) -> Result<()> {
        require!(self.remote_group().is_none(), COMM, "an intercommunicator is not allowed here");
        Ok(())
    }

    /// A rank that a message can go to or come from.
    #[inline(always)]
    pub fn target(&self, rank: i32, name: &'static str) -> Result<u32> {
        let count = self.target_count();
        require!(
            (rank as usize) < count,
            RANK,
            "{name} is {}, but the communicator has {count} ranks",
            undisguised(rank)
        );
        Ok(rank as u32)
    }
}

impl Deref for CommObject {
    type Target = Rc<tresse_mpi::Comm>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

pub(crate) struct TypeObject {
    pub layout: Rc<tresse_layout::Datatype>,
    /// The size, once committed, if any number of copies is one run at the buffer's address: the commonest case.
    pub dense_size: Cell<Option<u32>>,
    pub committed: Cell<bool>,
    pub recipe: Recipe,
    pub name: RefCell<Option<CString>>,
    pub attributes: Attributes,
}

/// The arguments that a datatype was made from, by their C types. Those of a vector need no allocation, since some
/// programs make one for each message.
#[derive(Default, Clone)]
pub(crate) struct Recipe {
    pub combiner: i32,
    pub ints: SmallVec<[i32; 4]>,
    pub addresses: Vec<isize>,
    pub counts: Vec<i64>,
    pub datatypes: SmallVec<[Shared<TypeObject>; 1]>,
}

impl Recipe {
    #[inline(always)]
    pub fn new(combiner: i32, numbers: &[&Numbers], datatypes: SmallVec<[Shared<TypeObject>; 1]>) -> Self {
        let mut recipe = Self { combiner, datatypes, ..Self::default() };
        for Numbers { width, values, .. } in numbers {
            match width {
                Width::Int if values.len() == 1 => recipe.ints.push(values[0] as i32),
                Width::Int => recipe.ints.extend(values.iter().map(|value| *value as i32)),
                Width::Address => recipe.addresses.extend(values.iter().map(|value| *value as isize)),
                Width::Count => recipe.counts.extend_from_slice(values),
            }
        }
        recipe
    }
}

impl TypeObject {
    #[inline(always)]
    pub fn new(layout: tresse_layout::Datatype, recipe: Recipe) -> Self {
        let (dense_size, committed, name, attributes) = Default::default();
        Self { layout: Rc::new(layout), dense_size, committed, recipe, name, attributes }
    }

    /// Makes one that has been freed, and so has no attributes, as it was when new.
    pub fn renew(&self) {
        self.committed.set(false);
        self.dense_size.set(None);
        self.name.take();
    }

    pub fn commit(&self) {
        self.committed.set(true);
        self.dense_size
            .set(u32::try_from(self.layout.size()).ok().filter(|_| self.layout.contiguous_offset(2) == Some(0)));
    }
}

pub(crate) enum Operation {
    Builtin(Operator),
    /// `MPI_REPLACE` and `MPI_NO_OP`.
    OneSided,
    User {
        function: Callback,
        commutes: bool,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Handler {
    Abort,
    Return,
    /// With the kind of object that it is for.
    Call(Callback, crate::table::Kind),
}

/// Keys and values, in the order in which they were first set.
#[derive(Default, Clone)]
pub(crate) struct Hints(pub RefCell<Vec<(CString, CString)>>);

impl Hints {
    pub fn set(&self, key: CString, value: CString) {
        let mut entries = self.0.borrow_mut();
        match entries.iter_mut().find(|(known, _)| *known == key) {
            Some(entry) => entry.1 = value,
            None => entries.push((key, value)),
        }
    }

    pub fn update(&self, info: Option<Info>) {
        info.iter().flat_map(|info| info.0.borrow().clone()).for_each(|(key, value)| self.set(key, value));
    }

    /// Takes only the keys that it has already.
    pub fn update_known(&self, info: Option<Info>) {
        for (key, value) in self.0.borrow_mut().iter_mut() {
            info.iter().filter_map(|info| crate::calls::info::value(info, key)).for_each(|given| *value = given);
        }
    }

    pub fn of<const N: usize>(entries: [(&str, String); N]) -> Self {
        let text = |text: &str| CString::new(text).unwrap_or_default();
        Self(RefCell::new(entries.iter().map(|(key, value)| (text(key), text(value))).collect()))
    }
}

/// A message that a matching probe has taken.
pub(crate) struct Claimed {
    pub comm: Rc<tresse_mpi::Comm>,
    pub arrival: Cell<Option<Arrival>>,
}
