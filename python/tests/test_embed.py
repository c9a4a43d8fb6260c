"""`python -m slidegate.embed`: its files, its models and its refusals."""

import csv
import json
import os
import resource
import shutil
from pathlib import Path

import numpy as np
import pytest

import made_slides
import slidegate
from slidegate.embed import main

h5py = pytest.importorskip("h5py", reason="h5py is not installed")
torch = pytest.importorskip("torch", reason="PyTorch is not installed")
Image = pytest.importorskip("PIL.Image")

MODELS = Path(__file__).with_name("small_models.py")
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def write(path, seed=0, mpp=0.5, **options):
    """Tissue from (128, 128) to (512, 384), on glass."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.full((512, 640, 3), 243, np.uint8)
    pixels[128:384, 128:512] = made_slides.stained(seed, 384, 256)
    return made_slides.write(path, pixels, mpp=mpp and (mpp, mpp), **options)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def embed(out):
    def run(slides, *options, model=f"{MODELS}:means", size=64):
        fixed = f"--model={model}", f"--out={out}", f"--patch-size={size}", "--batch-size=10", "--device=cpu"
        return main([str(slides), *fixed, *map(str, options)])

    return run


def table(out):
    with open(out / "slides.csv", newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def statuses(out):
    return {name: row["status"] for name, row in table(out).items()}


def read(path):
    with h5py.File(path) as file:
        return file["coords"][:], file["features"][:], dict(file["coords"].attrs), dict(file.attrs)


def test_a_file_holds_each_patch_of_tissue_with_its_features(embed, tmp_path, out, capfd):
    made = write(tmp_path / "slides/case.tiff")
    assert embed(tmp_path / "slides", "--min-tissue=0.5") == 0
    coordinates, features, grid, record = read(out / "case.h5")
    assert coordinates.tolist() == [[x, y] for y in range(128, 384, 64) for x in range(128, 512, 64)]
    assert features.dtype == np.float32
    assert features == pytest.approx(
        (made.patches(coordinates, 64).mean((1, 2)) / 255 - MEAN) / STD, abs=0.002
    )
    sizes = {"patch_size": 64, "patch_size_level0": 64, "level0_width": 640, "level0_height": 512}
    scales = {"patch_level": 0, "target_magnification": 20, "level0_magnification": 20}
    assert grid == {"name": "case", "overlap": 0, **sizes, **scales}
    assert record["model"].endswith(":means") and json.loads(record["settings"])["min_tissue"] == 0.5
    assert table(out)["case"]["patches"] == "24" and "[1/1] case: 24 patches" in capfd.readouterr().err
    with Image.open(out / "previews/case.jpg") as preview:
        assert preview.width / preview.height == 1.25


@pytest.mark.parametrize(("mpp", "level", "side", "extent"), [(0.25, 0, 64, 64), (0.126, 1, 32, 128)])
def test_clam_and_trident_find_the_patches_that_were_embedded(embed, tmp_path, out, mpp, level, side, extent):
    assert embed(write(tmp_path / "a.tiff", mpp=mpp).path, "--overlap=8", size=32) == 0
    coordinates, _, grid, _ = read(out / "a.h5")
    assert (grid["patch_level"], grid["patch_size"], grid["patch_size_level0"]) == (level, side, extent)
    assert side * grid["level0_magnification"] / grid["target_magnification"] == extent
    assert coordinates[1, 0] - coordinates[0, 0] == extent - grid["overlap"] * extent / side == extent * 0.75


def test_bad_slides_are_reported_and_the_rest_go_on(embed, tmp_path, out, capfd):
    slides = tmp_path / "slides"
    write(slides / "damaged.tiff", spoilt=[(7, 5)])
    write(slides / "deeper/down/good.tiff")
    write(slides / "unscaled.tiff", mpp=None)
    made_slides.write(slides / "glass.tiff", np.full((512, 640, 3), 243, np.uint8))
    (slides / "empty\x1b[2J.svs").touch()
    (slides / "notes.txt").write_text("not a slide")
    assert embed(slides) == 1
    failed = dict.fromkeys(["damaged", "empty\x1b[2J", "unscaled"], "failed")
    assert statuses(out) == {"glass": "empty", "good": "done", **failed}
    assert [path.name for path in out.glob("*.h5")] == ["good.h5"] and (out / "previews/glass.jpg").exists()
    assert "column 7, row 5" in table(out)["damaged"]["note"] and "\x1b" not in capfd.readouterr().err

    write(slides / "damaged.tiff")
    written = (out / "good.h5").stat().st_mtime_ns
    (tmp_path / "list.csv").write_text(
        "Path;MPP\r\nslides/unscaled.tiff;0,5\r\nslides/damaged.tiff;\r\n", "utf-8-sig"
    )
    assert embed(tmp_path / "list.csv") == embed(slides / "deeper") == 0
    assert statuses(out)["damaged"] == statuses(out)["unscaled"] == "done"
    assert (out / "good.h5").stat().st_mtime_ns == written


def test_every_slide_under_a_folder_gets_a_name_of_its_own(embed, tmp_path, out, fixture):
    slides = tmp_path / "slides"
    for name in ("a/x/1.tiff", "b/x/1.tiff", "2.tif", "2.tiff", "bare", ".hidden/3.tiff", "caf\udce9.tiff"):
        write(slides / name)
    shutil.copytree(fixture("dicom-pyramid"), slides / "1.2.840")
    (slides / "a/loop").symlink_to(slides)
    Image.new("RGB", (9, 9)).save(slides / "thumbnail.png")
    assert embed(slides, "--magnification=5", size=32) == 0
    names = {"a__x__1", "b__x__1", "2.tif", "2.tiff", "bare", "1.2.840", "caf\udce9"}
    assert {path.stem for path in out.glob("*.h5")} == names


def test_a_list_keeps_a_missing_slide_and_refuses_what_it_cannot_mean(embed, tmp_path, out, capfd):
    write(tmp_path / "a b.tiff")
    (tmp_path / "list.txt").write_text("a b.tiff\n\n# later\ngone.svs\na b.tiff\n")
    assert embed(tmp_path / "list.txt") == 1 and statuses(out) == {"a b": "done", "gone": "failed"}
    lists = {
        "file\na b.tiff": "must be `path`",
        "path,mpp\na b.tiff,-1": "line 2: the mpp",
        "path,name\na b.tiff,../up": "slash",
        "path,name\na b.tiff,x\ngone.svs,x": "would both be x.h5",
        "path\n": "there is no slide",
        "path,mask\na b.tiff,s3://masks/a.png": "line 2: a mask must be a local file",
    }
    for text, complaint in lists.items():
        (tmp_path / "list.csv").write_text(text)
        assert embed(tmp_path / "list.csv") == 2 and complaint in capfd.readouterr().err
    assert embed(tmp_path / "nowhere") == 2 and "nowhere" in capfd.readouterr().err


def test_a_policy_reaches_the_loader_and_a_bad_one_stops_the_run(embed, tmp_path, out, capfd, monkeypatch):
    slide, policy, given = write(tmp_path / "a.tiff").path, tmp_path / "policy.json", []
    policy.write_text("[")
    assert embed(slide, f"--policy={policy}") == 2 and "policy.json" in capfd.readouterr().err
    assert not out.exists()

    def loader(*arguments, real=slidegate.Loader, **options):
        given.append(options["policy"])
        return real(*arguments, **options)

    monkeypatch.setattr(slidegate, "Loader", loader)
    policy.write_text('{"schema": 1, "routes": []}')
    assert embed(slide, f"--policy={policy}") == 0 and given == [str(policy)]


def test_masks(embed, tmp_path, out):
    for name in "ab":
        write(tmp_path / f"slides/{name}.tiff")
    square = {"type": "Polygon", "coordinates": [[[0, 0], [128, 0], [128, 64], [0, 64], [0, 0]]]}
    (mask := tmp_path / "a.tiff.geojson").write_text(json.dumps({"type": "Feature", "geometry": square}))
    assert embed(tmp_path / "slides", "--masks", tmp_path) == 1
    assert read(out / "a.h5")[0].tolist() == [[0, 0], [64, 0]] and "b.geojson" in table(out)["b"]["note"]
    mask.write_text(mask.read_text().replace("128", "256"))
    assert (
        embed(tmp_path / "slides/a.tiff", "--masks", tmp_path) == 1
        and "another mask" in table(out)["a"]["note"]
    )


@pytest.mark.parametrize(
    ("first", "second", "options", "complaint"),
    [
        ("convolution", "other_weights", [], "weights or features differ"),
        ("means", "maxima", [], "weights or features differ"),
        ("means", "means", ["--magnification=10"], "magnification 20.0, not 10.0"),
        ("means", "means", ["--overlap=1"], "overlap 0, not 1"),
    ],
)
def test_other_settings_are_not_mixed_in(embed, tmp_path, out, capfd, first, second, options, complaint):
    assert embed(write(tmp_path / "a.tiff").path, model=f"{MODELS}:{first}") == 0
    before = {path: path.read_bytes() for path in out.rglob("*.*") if path.is_file()}
    assert embed(write(tmp_path / "b.tiff").path, *options, model=f"{MODELS}:{second}") == 2
    assert complaint in capfd.readouterr().err
    assert {path: path.read_bytes() for path in out.rglob("*.*") if path.is_file()} == before


def test_a_file_is_never_replaced_or_taken_for_another_slides(embed, tmp_path, out):
    assert embed(write(tmp_path / "one/a.tiff").path) == 0
    before = (out / "a.h5").read_bytes()
    assert embed(write(tmp_path / "two/a.tiff", 1).path) == 1 and "another slide" in table(out)["a"]["note"]
    assert embed(tmp_path / "one", "--slide-mpp=0.25") == 1 and "another slide_mpp" in table(out)["a"]["note"]
    assert embed((tmp_path / "one").rename(tmp_path / "moved")) == 0 and (out / "a.h5").read_bytes() == before
    h5py.File(out / "a.h5", "w").close()
    assert embed(tmp_path / "moved") == 2


@pytest.mark.parametrize(
    ("model", "status", "complaint"),
    [
        (f"{MODELS}:tokens", 2, "one row of features"),
        (f"{MODELS}:noise", 2, "other features each time"),
        (f"{MODELS}:overflow", 1, "not finite"),
        (f"{MODELS}:absent", 2, "no model or function"),
        ("no_such_network", 2, "cannot load the model"),
    ],
)
def test_a_bad_model_writes_no_features(embed, tmp_path, out, capfd, model, status, complaint):
    assert embed(write(tmp_path / "a.tiff").path, model=model) == status
    assert complaint in capfd.readouterr().err and not list(out.glob("*.h5"))


def test_a_full_disk_stops_the_job_and_leaves_no_part_of_a_file(embed, tmp_path, out, capsys):
    path, limits = write(tmp_path / "a.tiff").path, resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        status = embed(path, "--overlap=14", model=f"{MODELS}:convolution", size=16)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2 and "a.h5: File too large" in capsys.readouterr().err
    assert (
        statuses(out) == {"a": "pending"} and not list(out.glob("*.h5")) and not os.listdir(out / ".partial")
    )


def test_the_tasks_of_a_slurm_array_share_the_slides(embed, tmp_path, out, monkeypatch, capfd):
    for index in range(5):
        write(tmp_path / f"slides/{index}.tiff")
    for name, value in {"MIN": 2, "MAX": 6, "STEP": 2, "COUNT": 3}.items():
        monkeypatch.setenv(f"SLURM_ARRAY_TASK_{name}", str(value))
    for task, done in [(4, "14"), (6, "124"), (2, "01234")]:
        monkeypatch.setenv("SLURM_ARRAY_TASK_ID", str(task))
        assert embed(tmp_path / "slides") == 0
        assert statuses(out) == {name: "done" if name in done else "pending" for name in "01234"}
    monkeypatch.setenv("SLURM_ARRAY_TASK_MAX", "9")
    assert embed(tmp_path / "slides") == 2 and "--shard" in capfd.readouterr().err


def timm_model(name):
    timm = pytest.importorskip("timm", reason="timm is not installed")
    model = timm.create_model(name.removeprefix("timm/"), pretrained=True, num_classes=0).eval()
    preprocess = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return lambda pictures: model(torch.stack(list(map(preprocess, pictures))))


def transformers_model(name):
    transformers = pytest.importorskip("transformers", reason="Transformers is not installed")
    model, processor = (
        kind.from_pretrained(name) for kind in (transformers.AutoModel, transformers.AutoImageProcessor)
    )
    return lambda pictures: model(**processor(images=pictures, return_tensors="pt")).pooler_output


def users_model(name):
    import small_models

    model, preprocess = small_models.with_unusual_preprocessing()
    return lambda pictures: model(torch.stack(list(map(preprocess, pictures))))


@pytest.mark.parametrize(
    ("name", "load", "in_loader"),
    [
        ("timm/resnet18.a1_in1k", timm_model, True),
        ("facebook/dinov2-small", transformers_model, True),
        (f"{MODELS}:with_unusual_preprocessing", users_model, False),
    ],
    ids=["timm", "transformers", "own"],
)
def test_a_model_gets_its_own_preprocessing(embed, tmp_path, out, name, load, in_loader):
    """The published models are downloaded."""
    reference, made = load(name), write(tmp_path / "a.tiff")
    assert embed(made.path, "--match-openslide", model=name, size=200) == 0
    coordinates, features, _, record = read(out / "a.h5")
    with torch.inference_mode():
        expected = reference(list(map(Image.fromarray, made.patches(coordinates, 200)))).numpy()
    assert (np.linalg.norm(features - expected, axis=1) < 0.02 * np.linalg.norm(expected, axis=1)).all()
    assert json.loads(record["settings"])["preprocessing"].startswith("resize=") == in_loader


def test_on_a_gpu_the_features_are_the_hosts(embed, tmp_path, out, real_gpu):
    for index in range(3):
        write(tmp_path / f"slides/{index}.tiff", index, codec="jpeg")
    for model in ("convolution", "means", "with_unusual_preprocessing"):
        for device in ("cpu", "cuda"):
            assert embed(tmp_path / "slides", f"--device={device}", model=f"{MODELS}:{model}") == 0
            out.rename(tmp_path / f"{model}-{device}")
        for index in range(3):
            host, gpu = (read(tmp_path / f"{model}-{device}/{index}.h5") for device in ("cpu", "cuda"))
            assert (host[0] == gpu[0]).all() and gpu[1] == pytest.approx(host[1], abs=0.01)
