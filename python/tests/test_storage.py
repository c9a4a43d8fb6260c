"""Slides at addresses and in file objects. The Rust tests cover the servers; these cover what Python adds."""

import http.server
import io
import pickle
import re
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import slidegate
from made_slides import scatter
from test_processes import IN_CHILD

SIGNED = "?X-Amz-Signature=SECRET"


@pytest.fixture
def server(many):
    """Serves `many` by name in any folder. Once /stall is asked for, it answers nothing more."""
    files, stalled, closed = (
        {made.path.name: made.path for made in many},
        threading.Event(),
        threading.Event(),
    )

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            server.seen.append(self.headers)
            name = self.path.split("?")[0].rsplit("/", 1)[1]
            if stalled.is_set():
                self.close_connection = closed.wait()
                return
            if name == "stall":
                stalled.set()
            if name not in files:
                self.send_error(403 if name == "closed" else 404)
                return
            whole = files[name].read_bytes()
            first, last = map(int, re.findall(r"\d+", self.headers["range"]))
            body = whole[first : last + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(whole)}")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("ETag", '"1"')
            self.send_header("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 512

    with Server(("127.0.0.1", 0), Handler) as server:
        server.url, server.seen = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        closed.set()
        server.shutdown()


def test_an_address_is_read_and_pickled_and_never_shown_with_its_signature(server, made):
    slide = slidegate.open(f"{server.url}/0.tiff{SIGNED}")
    assert (slide.path, repr(slide)) == (f"{server.url}/0.tiff", f"Slide('{server.url}/0.tiff')")
    for one in (slide, pickle.loads(pickle.dumps(slide))):
        assert_array_equal(one.read_patches(scatter(9), 48), made.patches(scatter(9), 48))
    assert_array_equal(slide.get_thumbnail(64), slidegate.open(made.path).get_thumbnail(64))
    for name, kind in (("missing", FileNotFoundError), ("closed", slidegate.StorageError)):
        with pytest.raises(kind, match=r"40[34]") as raised:
            slidegate.open(f"{server.url}/{name}{SIGNED}")
        assert "SECRET" not in repr(raised.value)


def test_a_loader_takes_addresses_and_storage_settings(server, many, tmp_path):
    cloud = {"aws_endpoint_url": server.url, "aws_access_key_id": "id", "aws_secret_access_key": "SECRET"}
    storage = slidegate.Storage(cloud, disk_cache=tmp_path)
    paths = ["s3://slides/0.tiff", f"{server.url}/1.tiff{SIGNED}", many[2].path]
    loader = slidegate.Loader(paths, 64, batch_size=16, min_tissue=0, shuffle=True, storage=storage)
    assert "SECRET" not in repr((storage, loader.paths, loader._settings))
    for one in (loader, pickle.loads(pickle.dumps(loader))):
        before, count = len(server.seen), 0
        for batch in one:
            for pixels, slide, corner in zip(batch.pixels, batch.slides, batch.coordinates, strict=True):
                assert_array_equal(pixels, many[slide].patches([corner], 64)[0])
                count += 1
        assert count == 3 * 80
    assert len(server.seen) - before == 2
    assert any("Credential=id/" in headers.get("authorization", "") for headers in server.seen)


def test_wrong_settings_are_named(made):
    with pytest.raises(TypeError, match=r"slidegate\.Storage"):
        slidegate.open(made.path, storage={"aws_secret_access_key": "SECRET"})
    with pytest.raises(ValueError, match="timeout"):
        slidegate.Storage(timeout=float("nan"))
    with pytest.raises(TypeError, match="binary"), made.path.open() as text:
        slidegate.open(text)
    with pytest.raises(TypeError, match="file object"):
        slidegate.Loader([io.BytesIO()], 64, batch_size=1)


def test_ctrl_c_ends_a_read_that_waits_for_a_server(python, server):
    program = """
        import os, signal, sys, threading
        import slidegate

        signal.signal(signal.SIGINT, signal.default_int_handler)
        storage = slidegate.Storage(timeout=3600)
        slide = slidegate.open(sys.argv[1] + "/0.tiff", storage=storage)
        loader = slidegate.Loader([slide.path], 64, batch_size=4, storage=storage)
        try:
            slidegate.open(sys.argv[1] + "/stall")
        except FileNotFoundError:
            pass
        for wait in (
            lambda: slide.read_patches([(0, 0), (300, 300)], 100),
            lambda: slide.get_thumbnail(64),
            lambda: slidegate.open(slide.path, storage=storage),
            lambda: slidegate.Loader([slide.path], 64, batch_size=4, storage=storage),
            lambda: list(loader),
        ):
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                wait()
            except KeyboardInterrupt:
                print("interrupted")
    """
    assert python(program, server.url).split() == ["interrupted"] * 5


def test_children_read_addresses_and_file_objects_while_the_parent_does(python, server, made):
    program = """
        import io, threading

        with open(sys.argv[2], "rb") as file:
            slides = [slidegate.open(sys.argv[1]), slidegate.open(io.BytesIO(file.read()))]
        corners = [(x, x) for x in range(0, 400, 50)]
        right, done = slidegate.open(sys.argv[2]).read_patches(corners, 64), threading.Event()

        def read(slide):
            assert np.array_equal(slide.read_patches(corners, 64), right)

        def keep_reading(slide):
            while not done.is_set():
                read(slide)

        threads = [threading.Thread(target=keep_reading, args=(slide,)) for slide in slides * 2]
        [thread.start() for thread in threads]
        for _ in range(8):
            in_child(lambda: print(len([read(slide) for slide in slides])))
        done.set()
        [thread.join() for thread in threads]

        shared = slidegate.open(open(sys.argv[2], "rb"))

        def refused():
            try:
                read(shared)
            except slidegate.StorageError as error:
                print("after fork" in str(error))

        in_child(refused)
    """
    assert python(IN_CHILD + program, f"{server.url}/0.tiff", made.path).split() == ["2"] * 8 + ["True"]


def test_a_file_object_is_read_only_by_the_calling_thread_and_its_exception_is_raised(made):
    class Dribbling(io.BytesIO):
        failure = None

        def read(self, size):
            threads.add(threading.get_ident())
            if self.failure:
                raise self.failure
            return super().read(min(size, 1000))

    threads, file = set(), Dribbling(made.path.read_bytes())
    slide = slidegate.open(file)
    for failure in (ConnectionError("gone"), KeyboardInterrupt()):
        file.failure = failure
        with pytest.raises(type(failure)):
            slide.read_patches(scatter(40), 48)
    file.failure = None
    assert_array_equal(slide.read_patches(scatter(40), 48), made.patches(scatter(40), 48))
    assert_array_equal(slide.tissue_grid(64), slidegate.open(made.path).tissue_grid(64))
    assert threads == {threading.get_ident()}
    file.truncate(100)
    with pytest.raises(slidegate.StorageError, match="gave 0 of"):
        slide.read_patches([(300, 300)], 48)


def test_fsspecs_files_are_read_and_pickled(made):
    fsspec = pytest.importorskip("fsspec")
    with fsspec.open(str(made.path)) as file:
        slide = slidegate.open(file)
        for one in (slide, pickle.loads(pickle.dumps(slide))):
            assert np.array_equal(one.read_patches(scatter(9), 48), made.patches(scatter(9), 48))
