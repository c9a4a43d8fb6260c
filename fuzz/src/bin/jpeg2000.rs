//! See [`slidegate_fuzz::jpeg2000`].
#![cfg_attr(fuzzing, no_main)]

slidegate_fuzz::target!(jpeg2000);
