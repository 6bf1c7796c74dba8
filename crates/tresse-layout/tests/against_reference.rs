//! Compiled datatypes and kernels against plain lists of elements and scalar loops.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::rc::Rc;
use tresse_layout::{Axis, Block, Buffer, Datatype, Distribution, Kernel, Operator, Primitive};

/// A datatype beside its type map: the offset and size of each element.
#[derive(Clone, Debug)]
struct Mapped(Datatype, Vec<(isize, usize)>);

impl Mapped {
    fn copies(&self, start: isize, count: usize, stride: isize) -> Vec<(isize, usize)> {
        (0..count as isize)
            .flat_map(|copy| self.1.iter().map(move |(at, size)| (start + copy * stride + at, *size)))
            .collect()
    }
}

fn datatypes() -> impl Strategy<Value = Mapped> {
    let leaf = prop::sample::select(vec![1_u8, 2, 4, 8, 16])
        .prop_map(|size| Mapped(Datatype::primitive(Primitive::Signed(size)), vec![(0, size.into())]));
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            (inner.clone(), 0..40_usize, -3..4_isize).prop_map(|(old, count, step)| {
                let stride = step * old.0.extent();
                Mapped(old.0.repeated(count, stride).unwrap(), old.copies(0, count, stride))
            }),
            (inner.clone(), -8..8_isize, 0..48_isize)
                .prop_map(|(old, lower, extent)| Mapped(old.0.resized(lower, extent).unwrap(), old.1)),
            // Small steps, so that blocks often touch or are evenly spaced.
            (inner.clone(), prop::collection::vec((-1..4_isize, 0..3_usize), 0..6)).prop_map(|(old, steps)| {
                let (extent, mut displacement) = (old.0.extent(), 0);
                let block = |(step, count)| {
                    displacement += step * extent;
                    Block { displacement, count, datatype: &old.0 }
                };
                let blocks: Vec<_> = steps.into_iter().map(block).collect();
                let map = blocks.iter().flat_map(|block| old.copies(block.displacement, block.count, extent)).collect();
                Mapped(Datatype::indexed(&blocks).unwrap(), map)
            }),
            (inner.clone(), prop::collection::vec(-40..40_isize, 8..30)).prop_map(|(old, places)| {
                let block = |place: &isize| Block { displacement: place * old.0.extent(), count: 1, datatype: &old.0 };
                let blocks: Vec<_> = places.iter().map(block).collect();
                let map = blocks.iter().flat_map(|block| old.copies(block.displacement, 1, 0)).collect();
                Mapped(Datatype::indexed(&blocks).unwrap(), map)
            }),
            prop::collection::vec((inner, -8..16_isize, 0..3_usize), 0..5).prop_map(|fields| {
                let blocks: Vec<_> = fields
                    .iter()
                    .map(|(old, at, count)| Block { displacement: at * 4, count: *count, datatype: &old.0 })
                    .collect();
                let map =
                    fields.iter().flat_map(|(old, at, count)| old.copies(at * 4, *count, old.0.extent())).collect();
                Mapped(Datatype::structure(&blocks).unwrap(), map)
            }),
        ]
    })
}

fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|index| ((index + seed).wrapping_mul(2_654_435_761) >> 11) as u8).collect()
}

fn combined(operator: Operator, datatype: &Datatype, mut left: Vec<u8>, right: &[u8]) -> Vec<u8> {
    Kernel::new(operator, datatype).unwrap().accumulate(&mut left, right);
    left
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn packing_in_any_pieces_follows_the_type_map(mapped in datatypes(), count in prop_oneof![3 => 0..4_usize, 1 => 8..40_usize], piece in 1..700_usize) {
        let elements = mapped.copies(0, count, mapped.0.extent());
        let offsets: Vec<isize> = elements.iter().flat_map(|&(at, size)| at..at + size as isize).collect();
        let lowest = offsets.iter().copied().min().unwrap_or(0);
        let mut memory = pattern((offsets.iter().max().unwrap_or(&0) - lowest + 1) as usize, 0);
        let mut expected = memory.clone();
        // SAFETY: the memory covers every offset of the type map.
        let buffer = unsafe { Buffer::typed(memory.as_mut_ptr().wrapping_offset(-lowest), count, &Rc::new(mapped.0)) };

        let mut packed = vec![0; buffer.len()];
        packed.chunks_mut(piece).enumerate().for_each(|(index, bytes)| buffer.read(index * piece, bytes));
        prop_assert_eq!(packed, offsets.iter().map(|at| expected[(at - lowest) as usize]).collect::<Vec<_>>());

        // Where blocks overlap, which a receive's may not, they get the same bytes.
        let image = pattern(memory.len(), 77);
        let fresh: Vec<u8> = offsets.iter().map(|at| image[(at - lowest) as usize]).collect();
        fresh.chunks(piece).enumerate().for_each(|(index, bytes)| buffer.slice(index * piece, bytes.len()).write(0, bytes));
        offsets.iter().zip(&fresh).for_each(|(at, byte)| expected[(at - lowest) as usize] = *byte);
        prop_assert_eq!(memory, expected);
    }

    #[test]
    fn true_bounds_and_element_counts_follow_the_type_map(mapped in datatypes(), elements in 0..50_usize) {
        let Mapped(datatype, map) = mapped;
        let lower = map.iter().map(|(at, _)| *at).min().unwrap_or(0);
        let upper = map.iter().map(|(at, size)| at + *size as isize).max().unwrap_or(0);
        prop_assert_eq!((datatype.true_lower_bound(), datatype.true_extent()), (lower, upper - lower));
        if !map.is_empty() {
            let bytes = map.iter().cycle().take(elements).map(|(_, size)| size).sum();
            prop_assert_eq!(datatype.elements_in(bytes), Some(elements));
            prop_assert_eq!(datatype.bytes_of_elements(elements), Ok(bytes));
        }
        let stream = pattern(2 * datatype.size(), 3);
        let [external, back] = [(); 2].map(|()| Buffer::scratch(stream.len()).unwrap());
        datatype.to_external(&Buffer::from_bytes(&stream).unwrap(), &external);
        datatype.from_external(&external, &back);
        let mut rest = &stream[..];
        let reversed = map.iter().chain(&map).flat_map(|(_, size)| rest.split_off(..*size).unwrap().iter().rev());
        prop_assert_eq!(external.to_vec(), reversed.copied().collect::<Vec<_>>());
        prop_assert_eq!(back.to_vec(), stream);
    }

    #[test]
    fn a_cyclic_distribution_takes_the_owners_indices(size in 0..60_usize, block in 1..7_usize, owners in 1..5_usize, owner in 0..5_usize) {
        let owner = owner % owners;
        let axis = Axis { size, taken: Distribution::Cyclic { block, owners, owner } };
        let part = Rc::new(Datatype::primitive(Primitive::Unsigned(1)).array_part(&[axis]).unwrap());
        let mut memory: Vec<u8> = (0..size as u8).collect();
        // SAFETY: the part lies within the array.
        let taken = unsafe { Buffer::typed(memory.as_mut_ptr(), 1, &part) }.to_vec();
        memory.retain(|index| *index as usize / block % owners == owner);
        prop_assert_eq!((taken, part.extent()), (memory, size as isize));
    }

    #[test]
    fn vector_kernels_agree_with_scalar_arithmetic(pairs in prop::collection::vec((-9..9_i32, -9..9_i32), 0..70)) {
        type Rule = fn(i32, i32) -> i32;
        let rules: [(Operator, Rule); 6] = [
            (Operator::Sum, |a, b| a + b),
            (Operator::Product, |a, b| a * b),
            (Operator::Minimum, i32::min),
            (Operator::Maximum, i32::max),
            (Operator::BitXor, |a, b| a ^ b),
            (Operator::And, |a, b| (a != 0 && b != 0).into()),
        ];
        let stream = |rule: Rule| pairs.iter().flat_map(|&(a, b)| rule(a, b).to_ne_bytes()).collect::<Vec<_>>();
        for (operator, rule) in rules {
            let int = Datatype::primitive(Primitive::Signed(4));
            prop_assert_eq!(combined(operator, &int, stream(|a, _| a), &stream(|_, b| b)), stream(rule));
        }
    }
}

#[test]
fn equal_values_keep_the_lower_index() {
    let pair = |value: f64, index: i32| [&value.to_ne_bytes()[..], &index.to_ne_bytes()].concat();
    let datatype = Datatype::pair(Primitive::Float(8), Primitive::Signed(4));
    assert_eq!((datatype.size(), datatype.extent()), (12, 16));
    assert_eq!(combined(Operator::MaximumLocation, &datatype, pair(2.0, 7), &pair(2.0, 3)), pair(2.0, 3));
    assert_eq!(combined(Operator::MinimumLocation, &datatype, pair(1.0, 7), &pair(2.0, 3)), pair(1.0, 7));
}

#[test]
fn external32_narrows_longs_and_wide_characters() {
    let long = (-2_i64).to_ne_bytes();
    let unsigned = 0xffff_fffe_u64.to_ne_bytes();
    let cases: [(_, &[u8], &[u8]); 3] = [
        (Primitive::Long, &long, &[0xff, 0xff, 0xff, 0xfe]),
        (Primitive::UnsignedLong, &unsigned, &[0xff, 0xff, 0xff, 0xfe]),
        (Primitive::WideCharacter, &0x80e9_u32.to_ne_bytes(), &[0x80, 0xe9]),
    ];
    for (element, native, stored) in cases {
        let [external, back] = [stored, native].map(|bytes| Buffer::scratch(2 * bytes.len()).unwrap());
        Datatype::primitive(element).to_external(&Buffer::from_bytes(&native.repeat(2)).unwrap(), &external);
        Datatype::primitive(element).from_external(&external, &back);
        assert_eq!((external.to_vec(), back.to_vec()), (stored.repeat(2), native.repeat(2)));
    }
}

#[test]
fn a_size_beyond_the_address_space_is_refused() {
    assert!(Datatype::primitive(Primitive::Float(8)).contiguous(1 << 61).is_err());
}
