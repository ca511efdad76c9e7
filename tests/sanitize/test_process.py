"""What a guard does to the process as a whole, so each test has a process of its own."""

import os
import signal

import pytest


@pytest.mark.parametrize("flags", [(), ("-Xfaulthandler",)])
@pytest.mark.parametrize("crash", ["awkward.poke(8)", "os.kill(os.getpid(), signal.SIGSEGV)"])
def test_any_other_segmentation_fault_is_fatal_as_usual(run_script, flags, crash):
    source = f"""
        import awkward, os, resource, signal
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with guard():
            {crash}
        """
    done = run_script(source, *flags)
    assert done.returncode == -signal.SIGSEGV
    assert ("Fatal Python error: Segmentation fault" in done.stderr) == bool(flags)


def test_faulthandler_may_come_and_go_inside_a_block(run_script):
    done = run_script("""
        import awkward, faulthandler, faulty, numpy as np, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with guard() as report:
            faulthandler.enable()
            faulty.fill_buggy(np.zeros(8, np.uint8), 1)
            faulthandler.disable()
            faulty.fill_buggy(np.zeros(8, np.uint8), 1)
            faulthandler.enable()
        print(len(report.findings), flush=True)
        awkward.poke(8)
        """)
    assert (done.stdout, done.returncode) == ("2\n", -signal.SIGSEGV)
    assert done.stderr.count("Fatal Python error") == 1


def test_libraries_that_are_imported_inside_the_block(run_script):
    done = run_script("""
        import sys
        assert "numpy" not in sys.modules
        with guard() as report:
            import faulty, numpy as np
            faulty.copy_weights_buggy(np.ones(8, np.float16))
            faulty.release_buggy(faulty.hold(np.ones(3)), True)
        print(report)
        """)
    assert "read 16 B past the end of a NumPy buffer (float16[8]" in done.stdout, done.stderr
    assert "release-without-gil" in done.stdout


def test_every_hook_is_gone_with_the_last_buffer(run_script):
    done = run_script("""
        import _imp, faulty, numpy as np, sys
        from tensorscope.adapters.numpy import allocator as numpy
        from tensorscope.capture.shared_objects import imports_of

        def state():
            slots = numpy.slots() | imports_of(["memcpy", "sigaction", "_Py_Dealloc"])
            caught = [line for line in open("/proc/self/status") if line.startswith("SigCgt")]
            targets = [slot.target for each in slots.values() for slot in each]
            return targets, caught, _imp.exec_dynamic, list(sys.meta_path)

        import tensorscope.sanitize.guard.block
        before = state()
        with guard():
            assert state() != before
            np.empty(10)
        assert state() == before
        """)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif("TENSORSCOPE_QEMU" in os.environ, reason="qemu ignores RLIMIT_AS")
def test_forks_exits_and_a_limit_on_address_space(run_script):
    done = run_script("""
        import faulty, numpy as np, os, resource
        resource.setrlimit(resource.RLIMIT_AS, (2**34, 2**34))
        never_left = guard()
        report = never_left.__enter__()
        kept, too_large = np.zeros(8, np.uint8), np.empty(2**29, np.uint8)
        if os.fork() == 0:
            faulty.fill_buggy(kept, 1)
            os._exit(len(report.findings))
        print(os.waitstatus_to_exitcode(os.wait()[1]), report.notes[0])
        """)
    assert done.returncode == 0, done.stderr
    assert done.stdout == "1 There was no room for the guard pages of 1 buffer.\n"


def test_jax_hangs_and_no_child_is_left(run_script):
    pytest.importorskip("jax")
    done = run_script("""
        import jax.numpy as jnp, psutil
        x = jnp.ones((500, 500))
        (x @ x).block_until_ready()
        report = audit(lambda x: (x @ x).block_until_ready(), (x,), timeout=2)
        print(report.complete, report.findings, psutil.Process().children(), report.notes[0])
        """)
    assert done.stdout.startswith("False () [] The call hangs"), done.stderr
