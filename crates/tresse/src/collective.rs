//! Operations of all ranks of a communicator. All must call them in one order, with the same lengths and roots.

use crate::error::require;
use crate::plain::{Loan, zeroed};
use crate::{Communicator, Plain, Request, Result};
use tresse_layout::{Buffer, Datatype, Primitive};
use tresse_mpi::{Collective, Pieces, Reduction, Root};

/// How a reduction combines two numbers. Every rank gets the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operator {
    /// Integers wrap around.
    Sum,
    /// Integers wrap around.
    Product,
    /// The lesser.
    Minimum,
    /// The greater.
    Maximum,
    /// For integers only.
    BitAnd,
    /// For integers only.
    BitOr,
    /// For integers only.
    BitXor,
}

mod sealed {
    pub trait Primitive {
        const KIND: tresse_layout::Primitive;
    }
}

/// What can be reduced: integers of up to 64 bits, `f32` and `f64`.
pub trait Number: Plain + sealed::Primitive {}

macro_rules! numbers {
    ($($kind:ident: $($number:ty)*;)*) => {$($(
        impl Number for $number {}

        impl sealed::Primitive for $number {
            const KIND: Primitive = Primitive::$kind(size_of::<Self>() as u8);
        }
    )*)*};
}

numbers! {
    Signed: i8 i16 i32 i64 isize;
    Unsigned: u8 u16 u32 u64 usize;
    Float: f32 f64;
}

impl Operator {
    fn on<T: Number>(self) -> Result<Reduction> {
        use tresse_layout::Operator::*;
        let operator = match self {
            Self::Sum => Sum,
            Self::Product => Product,
            Self::Minimum => Minimum,
            Self::Maximum => Maximum,
            Self::BitAnd => BitAnd,
            Self::BitOr => BitOr,
            Self::BitXor => BitXor,
        };
        let reduction = Reduction::builtin(operator, &Datatype::primitive(T::KIND));
        reduction.map_err(|cause| crate::Error::new(crate::ErrorKind::Argument, cause))
    }
}

fn all_reduce<T: Number>(data: &mut [T], operator: Operator) -> Result<Collective<'static>> {
    let data = Loan::exclusive(data).buffer();
    Ok(Collective::AllReduce { send: data.clone(), receive: data, reduction: operator.on::<T>()? })
}

impl Communicator {
    fn run(&self, call: &'static str, collective: &Collective) -> Result<()> {
        self.with(call, |_, comm| Ok(comm.run(collective)?))
    }

    fn start<T: Plain>(&self, collective: Collective<'static>, memory: Vec<T>) -> Result<Request<T>> {
        let handle = self.with("", |engine, comm| Ok(engine.start(comm, collective)?))?;
        Ok(Request::new(handle, memory, self, false, |memory, _| Ok(memory)))
    }

    fn root(&self, root: usize) -> Result<Root> {
        self.check_rank(root).map(Root::Rank)
    }

    fn pieces(&self, whole: Buffer) -> Pieces<'static> {
        Pieces::Regular { each: whole.len() / self.size(), whole }
    }

    /// Returns once all ranks have called it.
    pub fn barrier(&self) -> Result<()> {
        self.run("Communicator::barrier", &Collective::Barrier)
    }

    /// Gives every rank the root's `data`.
    pub fn broadcast<T: Plain>(&self, data: &mut [T], root: usize) -> Result<()> {
        self.run(
            "Communicator::broadcast",
            &Collective::Broadcast { data: Loan::exclusive(data).buffer(), root: self.root(root)? },
        )
    }

    /// Starts a [`broadcast`](Self::broadcast).
    pub fn start_broadcast<T: Plain>(&self, mut data: Vec<T>, root: usize) -> Result<Request<T>> {
        self.start(Collective::Broadcast { data: Loan::exclusive(&mut data).buffer(), root: self.root(root)? }, data)
    }

    /// Replaces each element of `data` with the combination of that element on all ranks.
    pub fn all_reduce<T: Number>(&self, data: &mut [T], operator: Operator) -> Result<()> {
        self.run("Communicator::all_reduce", &all_reduce(data, operator)?)
    }

    /// Starts an [`all_reduce`](Self::all_reduce).
    pub fn start_all_reduce<T: Number>(&self, mut data: Vec<T>, operator: Operator) -> Result<Request<T>> {
        self.start(all_reduce(&mut data, operator)?, data)
    }

    /// The combination of all ranks' `data`, on the root alone.
    pub fn reduce<T: Number>(&self, data: &[T], operator: Operator, root: usize) -> Result<Option<Vec<T>>> {
        let mut result = (self.rank() == root).then(|| zeroed(data.len()));
        let receive = result.as_mut().map_or(Buffer::EMPTY, |result| Loan::exclusive(result).buffer());
        let (send, reduction, root) = (Loan::shared(data).buffer(), operator.on::<T>()?, self.root(root)?);
        self.run("Communicator::reduce", &Collective::Reduce { send, receive, reduction, root }).map(|()| result)
    }

    /// Replaces `data` with the combination of that of the ranks up to and with this one.
    pub fn scan<T: Number>(&self, data: &mut [T], operator: Operator) -> Result<()> {
        let (data, reduction) = (Loan::exclusive(data).buffer(), operator.on::<T>()?);
        self.run(
            "Communicator::scan",
            &Collective::Scan { send: data.clone(), receive: data, reduction, inclusive: true },
        )
    }

    /// All ranks' `data` in their order, on the root alone.
    pub fn gather<T: Plain>(&self, data: &[T], root: usize) -> Result<Option<Vec<T>>> {
        let mut all = (self.rank() == root).then(|| zeroed(data.len() * self.size()));
        let receive = all.as_mut().map(|all| self.pieces(Loan::exclusive(all).buffer()));
        let gather = Collective::Gather { send: Some(Loan::shared(data).buffer()), receive, root: self.root(root)? };
        self.run("Communicator::gather", &gather).map(|()| all)
    }

    /// All ranks' `data` in their order.
    pub fn all_gather<T: Plain>(&self, data: &[T]) -> Result<Vec<T>> {
        let mut all = zeroed(data.len() * self.size());
        let (send, receive) = (Some(Loan::shared(data).buffer()), self.pieces(Loan::exclusive(&mut all).buffer()));
        self.run("Communicator::all_gather", &Collective::AllGather { send, receive }).map(|()| all)
    }

    /// Fills each rank's `piece` with its part of the root's `all`, which other ranks may leave empty.
    pub fn scatter<T: Plain>(&self, all: &[T], piece: &mut [T], root: usize) -> Result<()> {
        let (is_root, needed) = (self.rank() == root, piece.len() * self.size());
        require!(
            !is_root || all.len() == needed,
            Argument,
            "the root gives {} elements, but the ranks take {needed}",
            all.len()
        );
        let (send, receive) =
            (is_root.then(|| self.pieces(Loan::shared(all).buffer())), Some(Loan::exclusive(piece).buffer()));
        self.run("Communicator::scatter", &Collective::Scatter { send, receive, root: self.root(root)? })
    }

    /// Gives each rank its equal part of `data`, and returns the parts that they have given this one.
    pub fn all_to_all<T: Plain>(&self, data: &[T]) -> Result<Vec<T>> {
        let (len, size) = (data.len(), self.size());
        require!(len.is_multiple_of(size), Argument, "{len} elements do not divide evenly between {size} ranks");
        let mut parts = zeroed(len);
        let (send, receive) =
            (Some(self.pieces(Loan::shared(data).buffer())), self.pieces(Loan::exclusive(&mut parts).buffer()));
        self.run("Communicator::all_to_all", &Collective::AllToAll { send, receive }).map(|()| parts)
    }
}
