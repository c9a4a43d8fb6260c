"""The class of a failure crosses from a worker, and from its children, to the harness."""

import errno

import pytest

from slidegate_workers.protocol import checked, failure


@pytest.mark.parametrize("error", [OSError(errno.EIO, "a failing disk"), MemoryError()])
def test_a_failure_of_the_system_keeps_its_class(error):
    answer = failure(error)
    assert answer["class"] == "system"
    with pytest.raises(RuntimeError) as relayed:
        checked(answer)
    assert failure(relayed.value) == answer


def test_a_library_that_raises_oserror_for_bad_data_is_not_excused():
    assert "class" not in failure(OSError("broken data stream"))


def test_a_librarys_error_is_reported_by_its_first_line():
    class AcceleratorError(RuntimeError):
        pass

    error = AcceleratorError("CUDA error: out of memory\nFor debugging consider passing a variable\n")
    assert failure(error) == {"error": "AcceleratorError: CUDA error: out of memory"}
