"""Pickling, fork, signals and the interpreter's exit."""

import pickle

import pytest
from numpy.testing import assert_array_equal

import made_slides
import slidegate
from made_slides import scatter

IN_CHILD = """
        import os, signal, sys, traceback
        import numpy as np, slidegate

        def in_child(work):
            if (pid := os.fork()) == 0:
                signal.alarm(60)
                try:
                    work()
                except BaseException:
                    traceback.print_exc()
                sys.stdout.flush()
                os._exit(0)
            assert os.waitpid(pid, 0)[1] == 0

        def refusal(work):
            try:
                work()
            except RuntimeError as error:
                print(type(error).__name__, error)
"""


def test_a_pickled_slide_reads_from_any_folder(made, monkeypatch):
    monkeypatch.chdir(made.path.parent)
    pickled = pickle.dumps(slidegate.open(made.path.name, slide_mpp=2))
    monkeypatch.chdir("/")
    slide = pickle.loads(pickled)
    assert (slide.mpp, slide.dimensions) == ((2, 2), (640, 512))
    assert_array_equal(slide.read_patches(scatter(3), 16), made.patches(scatter(3), 16))


def test_a_slide_that_is_opened_again_refuses_another_in_its_place(tmp_path):
    path = made_slides.write(tmp_path / "a.tiff", made_slides.stained(0, 128, 128)).path
    pickled = pickle.dumps(slidegate.open(path))
    for side, mpp in ((64, (0.25, 0.5)), (128, (1, 1))):
        made_slides.write(tmp_path / "b.tiff", made_slides.stained(1, side, side), mpp=mpp).path.replace(path)
        with pytest.raises(slidegate.SlideError, match=r"a\.tiff.*another slide"):
            pickle.loads(pickled).read_patches([(100, 100)], 8)


def test_errors_can_be_pickled():
    assert type(pickle.loads(pickle.dumps(slidegate.SlideError("bad")))) is slidegate.SlideError


def test_children_read_while_the_parents_threads_do(python, made):
    program = """
        import threading
        slide, corners = slidegate.open(sys.argv[1], threads=3), [(n, n) for n in range(0, 400, 40)]
        right, stop = slide.read_patches(corners, 64), threading.Event()
        loader = slidegate.Loader([sys.argv[1]], 64, batch_size=10, coordinates=[corners * 3], threads=3)
        def busy():
            while not stop.is_set():
                slide.read_patches(corners, 64), list(loader)
        def child():
            assert (slide.read_patches(corners, 64) == right).all()
            print(sum((batch.pixels == right).all() for batch in loader))
        threading.Thread(target=busy).start()
        for _ in range(20):
            in_child(child)
        stop.set()
        begun = iter(loader)
        next(begun)
        in_child(lambda: refusal(lambda: next(begun)))
        print(len(list(begun)))
    """
    *children, refused, rest = python(IN_CHILD + program, made.path).splitlines()
    assert children == ["3"] * 20 and "began before fork" in refused and rest == "2"


def test_a_fork_waits_for_the_reads_under_way(python, made):
    program = """
        import threading
        out = np.zeros((300, 256, 256, 3), np.uint8)
        read = slidegate.open(sys.argv[1]).read_patches
        threading.Thread(target=read, args=([(n, n) for n in range(300)], 256), kwargs={"out": out}).start()
        while not out[:, 0, 0].any():
            pass
        in_child(lambda: print(out.all()))
    """
    assert python(IN_CHILD + program, made.path) == "True"


def test_cuda_after_fork_is_refused_and_the_cpu_works(python, made, gpu):
    program = """
        slide = slidegate.open(sys.argv[1], device="cuda")
        held = [slide.read_patches([(5, 5)], 16)]
        held.append(held[0].__dlpack__())
        right = held[0].numpy()
        def child():
            refusal(lambda: slide.read_patches([(5, 5)], 16))
            refusal(lambda: slidegate.open(sys.argv[1], device=0).read_patches([(5, 5)], 16))
            refusal(lambda: slidegate.Loader([sys.argv[1]], 16, batch_size=1, device=0))
            refusal(held[0].numpy)
            refusal(held[0].__dlpack__)
            held.clear()
            print((slide.read_patches([(5, 5)], 16, device="cpu") == right).all())
        in_child(child)
        print((held[0].numpy() == right).all())
    """
    *refusals, child, parent = python(IN_CHILD + program, made.path, **gpu).splitlines()
    assert len(refusals) == 5 and (child, parent) == ("True", "True")
    assert all(line.startswith("DeviceError") and "after fork: spawn" in line for line in refusals)


def test_cuda_that_another_library_started_before_fork_is_refused(python, made, gpu):
    program = """
        if "libcuda" in sys.argv[2]:
            import ctypes
            assert ctypes.CDLL(sys.argv[2]).cuInit(0) == 0
        in_child(lambda: refusal(lambda: slidegate.open(sys.argv[1], device=0).read_patches([(0, 0)], 8)))
    """
    driver = "simulated" if gpu else "libcuda.so.1"
    assert "after fork: spawn" in python(
        IN_CHILD + program, made.path, driver, SIMULATED_INIT_STATUS="3", **gpu
    )


def test_ctrl_c_reaches_a_loader_that_is_waiting(python, made):
    """The gate that a fork closes holds the reads back, until the interrupt has arrived."""
    program = """
        import os, signal, sys, threading, slidegate
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loader = slidegate.Loader([sys.argv[1]], 8, batch_size=1, coordinates=[[(0, 0)]])
        slidegate._native.before_fork()
        try:
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            next(iter(loader))
        except KeyboardInterrupt:
            print("interrupted")
        slidegate._native.after_fork_in_parent()
        print(len(list(loader)))
    """
    assert python(program, made.path).split() == ["interrupted", "1"]


def test_the_interpreter_can_exit_in_the_middle_of_an_epoch(python, made, gpu):
    program = """
        import sys, slidegate
        corners = [[(n % 500, n % 400) for n in range(9999)]]
        epochs = [
            iter(slidegate.Loader([sys.argv[1]], 64, batch_size=32, coordinates=corners, device=device))
            for device in ("cpu", "cuda")
        ]
        held = [next(epoch).pixels for epoch in epochs]
        held += [held[1].__dlpack__(), held]
        print(len(held[0]))
    """
    assert python(program, made.path, **gpu) == "32"


def test_memory_that_cannot_be_had_is_an_error_and_never_a_skipped_patch(python, made):
    program = """
        import resource, sys, slidegate
        resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
        # The batch is too large; then the pixels that a small batch is made from are.
        for transform in (None, slidegate.Transform(8)):
            options = {"coordinates": [[(0, 0)]], "transform": transform, "threads": 1, "on_error": "skip"}
            try:
                list(slidegate.Loader([sys.argv[1]], 30_000, batch_size=1, **options))
            except MemoryError as error:
                print("refused 2700000000 bytes" in str(error))
    """
    assert python(program, made.path, OPENBLAS_NUM_THREADS="1").split() == ["True"] * 2


def test_memory_that_a_tile_cannot_have_is_no_fault_of_the_slide(python, tmp_path):
    pixels = made_slides.stained(0, 1, 4096)
    made = made_slides.write(tmp_path / "a.tiff", pixels, levels=1, tile=4096)
    program = """
        import resource, sys, slidegate
        slide = slidegate.open(sys.argv[1], threads=1)
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (16 << 20),) * 2)
        for work in (lambda: slide.read_patches([(0, 4000)], 8), lambda: slide.tissue_grid((1, 64))):
            try:
                print(len(work()))
            except Exception as error:
                print(type(error).__name__)
    """
    assert python(program, made.path).split() == ["MemoryError"] * 2
