//! What the slides of one reader share.

use slidegate_engine::Engine;

use crate::Options;

pub(crate) struct Resources {
    pub options: Options,
    pub engine: Engine,
}
