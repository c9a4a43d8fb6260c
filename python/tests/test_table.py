"""Tables of patches, in memory and as CSV files."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import slidegate
from made_slides import scatter


@pytest.fixture
def columns(many):
    corners, slides = scatter(50), np.arange(50) * 7 % 5
    return {
        "slide": [many[slide].path for slide in slides],
        "x": corners[:, 0],
        "y": corners[:, 1].tolist(),
        "kind": ["rare" if row % 10 == 3 else "usual" for row in range(50)],
        "number": slides,
        "score": np.arange(50) % 2 / 4,
    }


class Frame:
    """What a DataFrame of pandas or Polars offers."""

    def __init__(self, columns):
        self.columns, self._columns = list(columns), columns

    def __getitem__(self, name):
        return self._columns[name]


@pytest.mark.parametrize("form", ["dict", "frame", "file"])
def test_each_batch_has_the_patches_and_the_labels_of_its_rows(many, columns, form, tmp_path):
    source = {"dict": columns, "frame": Frame(columns), "file": tmp_path / "patches.csv"}[form]
    lines = [columns, *zip(*columns.values(), strict=True)]
    (tmp_path / "patches.csv").write_text("\n".join(",".join(map(str, line)) for line in lines))
    loader = pickle.loads(
        pickle.dumps(slidegate.Loader(source, 8, batch_size=16, labels="kind", shuffle=True))
    )
    rows = []
    for batch in loader:
        for row, slide, label, pixels in zip(
            batch.rows, batch.slides, batch.labels, batch.pixels, strict=True
        ):
            made = many[columns["number"][row]]
            assert (loader.paths[slide], loader.classes[label]) == (str(made.path), columns["kind"][row])
            assert_array_equal(pixels, made.patches([(columns["x"][row], columns["y"][row])], 8)[0])
        assert_array_equal(loader.table["score"][batch.rows], columns["score"][batch.rows])
        rows += batch.rows.tolist()
    assert sorted(rows) == list(range(50))
    weighted = slidegate.Loader(source, 8, batch_size=50, weights="score")
    assert sorted(next(iter(weighted)).rows) == list(range(1, 50, 2))


def test_a_patch_off_its_slide_is_named_by_its_row(columns):
    columns["x"][31] = 9000
    with pytest.raises(ValueError, match=r"\(9000, .*row 31 of the table"):
        list(slidegate.Loader(columns, 8, batch_size=8))


SAVED = {
    "plain": "slide,x,y,kind,score\n007,1024,0,a b,0.5\n12,-3,20480,c,\n",
    "excel": "\ufeffsep=;\r\nSlide;X;Y;kind;score;;\r\n"
    "007;1.024;0;a b;0,5;;\r\n;;;;;;\r\n12;-3;20.480;c;#N/A;;\r\n",
    "titled": "Patches, reviewed\n\nslide\tx\ty\tkind\tscore\n"
    "007\t1024.0\t0.0\ta b\t5e-1\n12\t-3.0\t20480.0\tc\n\n",
    "r": '"","slide","x","y","kind","score"\r"1","007",1024,0,"a b",.5\r"2","12",-3,2.048e4,"c",NA',
    "typed": 'slide , x , y, kind, score\n 007 , "1,024", 0, "a b", 0.50\n  \n12, -3, 20 480, c, \n',
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_is_read_as_people_save_it(tmp_path, name):
    (tmp_path / "t.csv").write_bytes(SAVED[name].encode())
    decimal = "," if name == "excel" else None
    table = slidegate.PatchTable(tmp_path / "t.csv", folder="/slides", suffix=".svs", decimal=decimal)
    assert table.paths == ("/slides/007.svs", "/slides/12.svs")
    assert [table[name].tolist() for name in ("x", "y", "kind")] == [[1024, -3], [0, 20480], ["a b", "c"]]
    assert_array_equal(table["score"], [0.5, np.nan])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            b"file,left,top\na,1,2",
            "no header with the columns 'slide', 'x', 'y', and starts with 'file,left,top'",
        ),
        (b"slide,x,y\n", "has no rows"),
        (b"title\nslide,x,y\na,1,2\n\na,3,\n", "the y in line 5 of .*t.csv is missing"),
        (b"slide,x,y\na,1,2\n,3,4", "the slide in line 3 of .* is missing"),
        (b"slide,x,y\na,1,2\na,12px,4", "the x in line 3 of .*, '12px', is not a number"),
        (b"slide,x,y\na,1.5,2", "1.5, is not a whole number"),
        (b"slide;x;y\na;512;0\na;2.000;0", "line 3 of .*'2.000', is 2 or 2000: give the table decimal="),
        (b"slide,x,y\na,1,024,2", "line 2 of .* has 4 cells, but the header has 3"),
        (b"slide,x,y,x\na,1,2,3", "two columns named 'x'"),
        (b'slide,x,y,note\na,1,2,"open\na,3,4,\na,5,6,\n', "line 2 of .* quotation mark"),
        ("slide,x,y\nä,1,2".encode("cp1252"), "not text in utf-8-sig"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, words):
    (tmp_path / "t.csv").write_bytes(text)
    with pytest.raises(ValueError, match=words):
        slidegate.PatchTable(tmp_path / "t.csv")


def test_bad_columns_are_refused(columns):
    for change, options, words in [
        ({"y": [1, 2]}, {}, "one length"),
        ({"y": [None] * 50}, {}, "the y in row 0 of the table is missing"),
        ({}, {"labels": "label"}, "no column 'label'; its columns are"),
        ({}, {"labels": "score"}, "the score in row 1 of the table is 0.25"),
        ({}, {"weights": [1] * 5}, "one value for each of 50 rows"),
        ({}, {"coordinates": [[]] * 5}, "its own coordinates"),
    ]:
        with pytest.raises(ValueError, match=words):
            slidegate.Loader(columns | change, 8, batch_size=8, **options)
