//! See [`slidegate_fuzz::jpeg`].
#![cfg_attr(fuzzing, no_main)]

slidegate_fuzz::target!(jpeg);
