//! See [`slidegate_fuzz::leica`].
#![cfg_attr(fuzzing, no_main)]

slidegate_fuzz::target!(leica);
