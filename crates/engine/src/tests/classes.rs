//! The arithmetic of size classes.

use crate::policy::LARGEST_CLASS;
use crate::slab::Class;

#[test]
fn a_class_keeps_the_alignment_of_every_size_in_it() {
    for size in (16..=LARGEST_CLASS).step_by(16 * test_support::scaled(1, 61)) {
        let class_size = Class::of(size).unwrap().size();
        assert!(class_size >= size && class_size - size <= size / 4);
        assert!(class_size.trailing_zeros() >= size.trailing_zeros());
    }
}

#[test]
fn each_class_ends_at_its_size_and_divides_by_its_inverse() {
    for class in Class::all() {
        let size = class.size();
        assert_eq!(Class::of(size), Some(class));
        assert_ne!(Class::of(size + 1), Some(class));
        assert_eq!(class.inverse().wrapping_mul(size as u64), 1 << size.trailing_zeros());
    }
}
