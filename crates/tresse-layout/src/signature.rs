//! The sequence of basic elements in a datatype, without their places.

use crate::Primitive;
use std::rc::Rc;

/// A pattern that repeats for as many bytes as it is asked about.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) enum Signature {
    Uniform(Primitive),
    /// Patterns, each with the bytes that it covers.
    Mixed(Rc<[(Signature, usize)]>),
}

impl Signature {
    pub fn sequence(parts: impl IntoIterator<Item = (Self, usize)>) -> Self {
        let mut merged: Vec<(Self, usize)> = Vec::new();
        for (part, bytes) in parts.into_iter().filter(|(_, bytes)| *bytes > 0) {
            match merged.last_mut() {
                Some((last, covered)) if last.is_same(&part) => *covered += bytes,
                _ => merged.push((part, bytes)),
            }
        }
        match merged.len() {
            0 => Self::Uniform(Primitive::Unsigned(1)),
            1 => merged.remove(0).0,
            _ => Self::Mixed(merged.into()),
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Uniform(a), Self::Uniform(b)) => a == b,
            (Self::Mixed(a), Self::Mixed(b)) => Rc::ptr_eq(a, b),
            _ => false,
        }
    }

    /// The sum of `weight` over the elements in the first `bytes`; `None` if those end inside an element.
    pub fn weigh(&self, bytes: usize, weight: &impl Fn(Primitive) -> usize) -> Option<usize> {
        match self {
            Self::Uniform(element) => {
                bytes.is_multiple_of(element.size()).then(|| bytes / element.size() * weight(*element))
            }
            Self::Mixed(parts) => {
                let period: usize = parts.iter().map(|(_, covered)| covered).sum();
                let (periods, mut rest) = (bytes / period, bytes % period);
                let mut total = 0;
                for (part, covered) in parts.iter() {
                    let taken = rest.min(*covered);
                    rest -= taken;
                    total += if periods > 0 { periods * part.weigh(*covered, weight)? } else { 0 };
                    total += if taken > 0 { part.weigh(taken, weight)? } else { 0 };
                }
                Some(total)
            }
        }
    }

    /// Calls `visit` with each stretch of like elements in `bytes`, a whole number of periods, and its bytes.
    pub fn stretches(&self, mut bytes: usize, visit: &mut impl FnMut(Primitive, usize)) {
        match self {
            Self::Uniform(element) => visit(*element, bytes),
            Self::Mixed(parts) => {
                while bytes > 0 {
                    for (part, covered) in parts.iter() {
                        part.stretches(*covered, visit);
                        bytes -= covered;
                    }
                }
            }
        }
    }
}
