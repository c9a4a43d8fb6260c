//! See [`slidegate_fuzz::picture`].
#![cfg_attr(fuzzing, no_main)]

slidegate_fuzz::target!(picture);
