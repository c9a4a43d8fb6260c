//! A caller's mistakes, which are errors even where bad data is skipped.

use slidegate::{ErrorClass, GridOptions, Interrupt, LoaderOptions, LoaderSlide, Mpp, OnError, Scale};

use crate::{at, first_epoch, fixture, options, reader};

fn at_scale(scale: Scale) -> LoaderOptions {
    let mut options = options(16, 4);
    (options.patches.scale, options.on_error) = (scale, OnError::Skip);
    options
}

fn mpp(microns: f64) -> Scale {
    Scale::Mpp(Mpp { x: microns, y: microns })
}

#[test]
fn a_mistake_is_never_skipped() {
    let (sound, level_0) = (fixture("svs-gt450"), Scale::Level(0));
    let cases = [
        (at(fixture("svs-33003-444"), [[0, 0]]), Scale::Level(7), "there is no level 7"),
        (LoaderSlide::new("/no-such-mount/slide.svs"), level_0, "/no-such-mount/slide.svs"),
        (LoaderSlide::new(fixture("svs-no-mpp")), mpp(0.5), "slide_mpp"),
        (at(fixture("svs-no-mpp"), [[0, 0]]), mpp(0.5), "slide_mpp"),
        (LoaderSlide::new(&sound), mpp(0.12), "enlarged 4.2 times"),
        (at(&sound, [[0, 0]]), mpp(0.12), "max_enlargement"),
        (at(&sound, [[0, 0], [600, 0]]), level_0, "(600, 0), in row 1 of its coordinates, lies wholly off"),
        (at(&sound, [[0, 424]]), level_0, "wholly off"),
        (at(&sound, [[-16, 0]]), level_0, "wholly off"),
        (at(&sound, [[0, -65]]), Scale::Level(1), "wholly off"),
    ];
    for (slide, scale, words) in cases {
        let error = first_epoch([at(&sound, [[0, 0]]), slide], at_scale(scale)).unwrap_err();
        assert!(error.class() == ErrorClass::Caller && error.to_string().contains(words), "{words}: {error}");
    }
}

#[test]
fn a_patch_that_touches_its_slide_and_an_enlargement_that_was_asked_for_are_given() {
    let sound = fixture("svs-gt450");
    let count =
        |corners: &[[i64; 2]], options| first_epoch([at(&sound, corners.to_vec())], options).unwrap().len();
    assert_eq!(count(&[[599, 423], [-15, -15]], at_scale(Scale::Level(0))), 2);
    assert_eq!(count(&[[0, -60]], at_scale(Scale::Level(1))), 1);
    assert_eq!(count(&[[0, 0]], at_scale(mpp(0.499 / 4.0))), 1);

    let mut asked = at_scale(mpp(0.499 / 8.0));
    let grid = |options| reader().open(&sound)?.tissue_grid(&asked.patches, options, &Interrupt::default());
    assert_eq!(grid(GridOptions::default()).unwrap_err().class(), ErrorClass::Caller);
    let mut lenient = GridOptions::default();
    (lenient.min_tissue, lenient.max_enlargement) = (0.0, 8.0);
    assert_eq!(grid(lenient).unwrap().len(), 300 * 212);
    asked.grid = lenient;
    assert_eq!(count(&[[0, 0]], asked), 1);
}
