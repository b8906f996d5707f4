"""Checkpoints from memory, with real PyTorch. Each letter of a job is a rank, on that node."""

import random
import shutil
import time
from pathlib import Path

import pytest

from harness.command import Railyard
from harness.gateway import Gateway
from harness.messages import is_download
from harness.places import Place
from harness.python import Python
from harness.torch_jobs import Ranks

MIB = 1 << 20

TRAINING = """
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

def train(kind, job, last):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(301, 1001), torch.nn.Tanh(),
                                torch.nn.Linear(1001, 301)).double()
    if kind == "fsdp":
        fully_shard(model, mesh=init_device_mesh("cpu", (size,)))
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters())
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.95)
    state = {"model": model, "optimizer": optimizer, "schedule": schedule, "losses": []}
    name = job and job.load(state)
    resumed = len(state["losses"])
    assert name == (f"step-{resumed}" if resumed else None)
    while (step := len(state["losses"])) < last(resumed):
        batch = torch.randn(12, 301, generator=torch.Generator().manual_seed(step)).double()
        loss = (model(batch[rank::size]) - batch[rank::size]).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        dist.all_reduce(loss := loss.detach() / size)
        state["losses"].append(loss.item())
        if job:
            job.save(f"step-{step + 1}", state, overlap=optimizer)
            # A save returns only once the one before it is protected.
            Path(f"protected-{step}").touch()
    return resumed, state["losses"]
"""


@pytest.mark.parametrize("kind, flush_every", [("fsdp", 1), ("ddp", 1000)])
def test_a_killed_job_resumes_with_a_node_lost_and_other_ranks(
        ranks: Ranks, s3: Place, tmp_path: Path, kind: str, flush_every: int) -> None:
    script = TRAINING + f"""
with railyard.Checkpointer(args[0], cache=cache, group=dist, flush_every={flush_every},
                           keep=2) as job:
    resumed, losses = train("{kind}", job, lambda resumed: resumed + int(args[1]))
say([resumed, losses, train("{kind}", None, lambda resumed: len(losses))[1]])
"""
    chance, protected = random.Random(kind), 0
    for nodes in ("abc", "cxa"):
        jobs = ranks.start(nodes, script, s3 / "run", "100000")
        jobs[0].wait_until((tmp_path / f"protected-{protected + 4}").exists)
        time.sleep(chance.random() / 2)
        for job in jobs:
            job.process.kill()
        for job in jobs:
            job.process.wait()
        protected = max(int(path.name.split("-")[1]) for path in tmp_path.glob("protected-*"))
        shutil.rmtree(tmp_path / f"cache-{nodes[1]}")
    ((resumed, losses, unbroken),) = ranks("ac", script, s3 / "run", "3")
    assert protected <= resumed <= protected + 2
    assert losses == pytest.approx(unbroken, rel=1e-9) and len(losses) == resumed + 3


def test_any_state_comes_back_and_stock_pytorch_reads_it(railyard: Railyard, torch: Python,
                                                         s3: Place) -> None:
    torch("""
        import torch, torch.distributed.checkpoint as dcp

        def state_for(seed):
            torch.manual_seed(seed)
            big, tied = torch.randn(700, 1000), torch.randn(5)
            return {"big": big, "view": torch.randn(30, 40)[3:9, ::2].T, "tied": [tied, tied],
                    "scalar": torch.randn(()), "empty": torch.randn(0, 3),
                    "half": torch.randn(7).bfloat16(), "flags": torch.randn(9) > 0,
                    "conjugate": torch.randn(4, dtype=torch.complex64).conj(),
                    "nested": {"text": "x" * seed, "numbers": [seed, 2.5], "nothing": None}}

        def check(state, seed):
            wanted = state_for(seed)
            assert state.pop("nested") == wanted.pop("nested")
            torch.testing.assert_close(state, wanted, rtol=0, atol=0)

        with railyard.Checkpointer(args[0], cache="cache") as job:
            assert job.load(state_for(0)) is None
            for seed in range(1, 5):
                state = state_for(seed)
                saved = job.save(f"step-{seed}", state, attrs={"seed": seed})
                state["big"].zero_()
                state["nested"]["numbers"].clear()
            saved.wait("protected")
            assert saved.protected and saved.name == "step-4" and saved.error is None
            saved.wait()
            assert saved.durable
            for name, seed in ((None, 4), ("step-2", 2), ("step-3", 3)):
                assert job.load(state := state_for(0), name) == f"step-{seed}"
                check(state, seed)
            with raises(FileNotFoundError, "step-9"):
                job.load(state_for(0), "step-9")
            with raises(ValueError, "mismatch"):
                job.load({"big": torch.zeros(3)})
            job.load(wider := {"half": torch.zeros(7)})
            assert wider["half"].equal(state_for(3)["half"].float())
            with raises(Exception, "pickle"):
                job.save("bad", {"function": lambda: 0})
            with raises(TypeError, "give a dict"):
                job.save("bad", torch.nn.Linear(1, 1))
            with job.checkpoint("stock") as folder:
                dcp.save(state_for(7), checkpoint_id=folder)
            assert job.load(state := state_for(0)) == "stock"
            check(state, 7)

        assert [each.attrs for each in railyard.versions(args[0])][:2] == [{"seed": "1"},
                                                                           {"seed": "2"}]
        railyard.restore(args[0], "restored", "step-4")
        dcp.load(state := state_for(0), checkpoint_id="restored")
        check(state, 4)
    """, s3 / "run")
    assert railyard.version_names(s3 / "run") == [*(f"step-{n}" for n in range(1, 5)), "stock"]


def test_a_careless_trainer(torch: Python, tiny_disk: Path) -> None:
    torch("""
        import torch

        def state_for(seed, steps):
            torch.manual_seed(seed)
            net = torch.nn.Embedding(10, 3, sparse=True)
            optimizer = torch.optim.SparseAdam(net.parameters())
            for _ in range(steps):
                net(torch.tensor([1])).sum().backward()
                optimizer.step()
            return {"nets": {"g": net, "note": seed}, "optimizers": (optimizer,), 7: {1: seed}}

        with railyard.Checkpointer("run", cache="cache") as job:
            with torch.inference_mode():
                job.save("validated", {"weights": torch.ones(3)})
            for _ in range(3):
                job.save("trained", {"weights": torch.ones(3)})
            job.save("nested", saved := state_for(5, 3))
            net = (state := state_for(0, 0))["nets"]["g"]
            job.load(state)
        assert state["nets"] == {"g": net, "note": 5} and state[7] == {1: 5}
        assert net.weight.equal(saved["nets"]["g"].weight)
        assert state["optimizers"][0].state[net.weight]["step"] == 3

        with railyard.Checkpointer("run", cache="cache") as job:
            with raises(ValueError, "empty"):
                job.save("nothing", {})
            with raises(OSError, "name the one to load"):
                job.load(state)

        # There is room for two copies, and not for three.
        room = os.statvfs(args[0]).f_bavail * os.statvfs(args[0]).f_frsize * 2 // 5
        with railyard.Checkpointer("growing", cache=args[0]) as job:
            for step in range(6):
                job.save(None, {"bytes": torch.ones(room + step // 3, dtype=torch.uint8)}).wait()
            with job.checkpoint() as folder:
                (folder / "file").write_bytes(bytes(room))
    """, tiny_disk)


def test_ctrl_c_in_a_save_keeps_the_one_before(torch: Python) -> None:
    torch("""
        import signal, threading, time, torch
        from railyard import _dcp_save
        copy = _dcp_save._LateCopies.run
        _dcp_save._LateCopies.run = lambda late: (time.sleep(1), copy(late))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        state = {"weights": torch.ones(1000)}
        with railyard.Checkpointer("run", cache="cache") as job:
            job.save("kept", state, overlap=torch.optim.SGD(state.values()))
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGTERM]).start()
            job.save("interrupted", state)
            time.sleep(60)
    """)
    assert torch("""
        import torch
        with railyard.Checkpointer("run", cache="cache") as job:
            say([job.load(state := {"weights": torch.zeros(1000)}, "kept"),
                 state["weights"].sum().item()])
    """) == [["kept", 1000]]


def test_overlap_holds_back_only_the_optimizer_and_memory_stays_level(torch: Python) -> None:
    (sizes,) = torch("""
        import threading, torch
        from railyard import _dcp_save
        model = torch.nn.Sequential(torch.nn.Linear(600, 600), torch.nn.BatchNorm1d(600))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9)
        state = {"model": model, "optimizer": optimizer}

        def backward():
            optimizer.zero_grad()
            model(torch.randn(4, 600)).sub(1).square().sum().backward()

        def resident_bytes():
            return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

        with railyard.Checkpointer("run", cache="cache", keep=1, flush_every=20) as job:
            sizes = []
            for step in range(200):
                backward()
                optimizer.step()
                job.save(f"step-{step}", state, overlap=optimizer)
                sizes.append(resident_bytes())
            say(sizes)
            job.wait()

            go_on, copy = threading.Event(), _dcp_save._LateCopies.run
            _dcp_save._LateCopies.run = lambda late: (go_on.wait(), copy(late))
            before = {name: value.clone() for name, value in model.state_dict().items()}
            job.save("held", state, overlap=optimizer)
            backward()
            threading.Timer(0.2, go_on.set).start()
            optimizer.step()
            assert go_on.is_set() and not model[0].weight.equal(before["0.weight"])
            job.load(state)
            torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)

            go_on.clear()
            saved = job.save("spoilt", state, overlap=optimizer)
            torch.nn.init.zeros_(model[0].weight)
            go_on.set()
            with raises(OSError, "model.0.weight was changed"):
                job.save("next", state)
            assert "was changed" in str(saved.error) and not saved.protected
            assert job.load(state) == "held"
    """)
    assert min(sizes[-50:]) - min(sizes[50:100]) < 4 * MIB


def test_a_restart_reads_each_byte_once_or_not_at_all(ranks: Ranks, s3: Place,
                                                      gateway: Gateway) -> None:
    script = """
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        mesh = init_device_mesh("cpu", (size,))

        def state_for(seed, dimension):
            torch.manual_seed(seed)
            state = {f"small-{n}": torch.randn(100, 99) for n in range(50)}
            state |= {f"whole-{n}": torch.randn(1 << 22) for n in range(2)}
            return state | {"sharded": distribute_tensor(torch.randn(2049, 2050), mesh,
                                                         [Shard(dimension)], src_data_rank=None)}

        def load(state, **options):
            with railyard.Checkpointer(args[0], group=dist, **options) as job:
                assert job.load(state) == "only"
            wanted = state_for(1, 1)
            assert all(value.equal(wanted[name]) for name, value in state.items())

        def step(name):
            dist.barrier()
            Path(f"{name}-done").touch()
            while not Path(f"{name}-seen").exists():
                __import__("time").sleep(0.01)

        with railyard.Checkpointer(args[0], cache=cache, group=dist) as job:
            job.save("only", state_for(1, 0))
        step("save")
        load(state_for(2, 1), cache=cache)
        step("warm")
        load(state_for(2, 1), cache="new-" + cache)
        step("cold")
        load({"whole-1": torch.zeros(1 << 22)}, cache="new-" + cache)
        step("one")
        for name, place in (("warm-folder", cache), ("cold-folder", "new-" + cache)):
            with railyard.Checkpointer(args[0], cache=place, group=dist,
                                       global_restart=True) as job:
                with job.restart() as found:
                    dcp.load(state := state_for(2, 0), checkpoint_id=found.folder)
            assert state["sharded"].equal(state_for(1, 0)["sharded"])
            step(name)
    """
    jobs = ranks.via(gateway).start("abcd", script, s3 / "run")
    home, read = Path(ranks.python.command.environment["HOME"]), {}
    for name in ("save", "warm", "cold", "one", "warm-folder", "cold-folder"):
        jobs[0].wait_until((home / f"{name}-done").exists)
        read[name] = gateway.bytes(is_download)
        gateway.reset()
        (home / f"{name}-seen").touch()
    for job in jobs:
        job.finish()
    stored = sum(len(s3.read(path)) for path in s3.paths("run/only"))
    assert 48 * MIB < stored < 52 * MIB
    assert read["warm"] == read["warm-folder"] == 0
    assert stored * 0.99 < read["cold"] < stored * 1.1
    assert stored <= read["cold-folder"] < stored * 1.1
    assert read["one"] < 1.2 * 16 * MIB


@pytest.mark.parametrize("store", ["posix", "ceph"], indirect=True)
def test_storage_for_pytorchs_own_calls(railyard: Railyard, ranks: Ranks, store: Place) -> None:
    ranks("ab", """
        from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
        from railyard.torch import StorageReader, StorageWriter

        def state_for(seed, dimension=0):
            torch.manual_seed(seed)
            return {"whole": torch.randn(40, 50).T, "step": seed, "sharded": distribute_tensor(
                torch.randn(3001, 1001), mesh, [Shard(dimension)], src_data_rank=None)}

        def check(state, seed):
            wanted = state_for(seed, 1)
            assert state.pop("step") == seed and all(state[key].equal(wanted[key]) for key in state)

        mesh = init_device_mesh("cpu", (size,))
        with raises(FileNotFoundError):
            StorageReader(args[0])
        dist.barrier()
        dcp.save(state_for(1), storage_writer=StorageWriter(args[0], "step-1", attrs={"n": 1}))
        stderr = os.dup(2)  # PyTorch's own process logs there.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        saves = [dcp.async_save(state_for(seed), async_checkpointer_type=kind,
                                storage_writer=StorageWriter(args[0], f"step-{seed}")).exception()
                 for seed, kind in enumerate(AsyncCheckpointerType, 2)]
        os.dup2(stderr, 2)
        assert saves == [None, None], saves
        with raises(dcp.CheckpointException):
            dcp.save(state_for(9) | {f"own-{rank}": (lambda: 0) if rank else 0},
                     storage_writer=StorageWriter(args[0], "broken"))
        for name, seed in ((None, 3), ("step-1", 1), ("step-2", 2)):
            dcp.load(state := state_for(0, 1), storage_reader=StorageReader(args[0], name))
            check(state, seed)
        with railyard.Checkpointer(args[0], cache=cache, group=dist) as job:
            assert job.load(state := state_for(0, 1)) == "step-3"
            check(state, 3)
    """, store / "run")
    assert railyard.version_names(store / "run") == ["step-1", "step-2", "step-3"]
    railyard("verify", store / "run")


def test_tensors_on_a_gpu(torch: Python) -> None:
    if not torch("import torch; say(torch.cuda.is_available())")[0]:
        pytest.skip("needs a GPU")
    torch("""
        import copy, tempfile, torch
        model = torch.nn.Sequential(torch.nn.Linear(4096, 4096), torch.nn.BatchNorm1d(4096)).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        state, seen = {"model": model, "optimizer": optimizer}, {}
        with (tempfile.TemporaryDirectory(dir="/dev/shm") as cache,
              railyard.Checkpointer("run", cache=cache) as job):
            for step in range(6):
                model(torch.randn(8, 4096, device="cuda")).square().sum().backward()
                optimizer.step()
                seen[f"step-{step}"] = copy.deepcopy(model.state_dict())
                job.save(f"step-{step}", state, overlap=optimizer if step % 2 else None)
            for name, wanted in seen.items():
                job.load(state, name)
                torch.testing.assert_close(model.state_dict(), wanted, rtol=0, atol=0)
    """)


def test_numpy_arrays(torch: Python, store: Place) -> None:
    torch("""
        import numpy

        def arrays_for(seed):
            chance = numpy.random.default_rng(seed)
            return {"grid/u": chance.random((600, 700)), "turned": chance.random((500, 400)).T,
                    "step": numpy.array(seed), "none": numpy.zeros((0, 2)),
                    "table": numpy.array([(seed, "\xe9")], [("n", ">i2"), ("\u540d", "U3")])}

        with railyard.Checkpointer(args[0], cache="cache") as job:
            assert job.load_arrays(arrays_for(0)) is None
            for seed in range(1, 5):
                job.save_arrays(f"step-{seed}", arrays_for(seed))
            with raises(TypeError, "objects"):
                job.save_arrays("bad", {"list": [{}]})
        with railyard.Checkpointer(args[0], cache="elsewhere") as job:
            with raises(ValueError, "shape"):
                job.load_arrays({"grid/u": numpy.zeros((700, 600))})
            assert job.load_arrays(arrays := arrays_for(0)) == "step-4"
        railyard.restore(args[0], "restored")
        for name, wanted in arrays_for(4).items():
            assert numpy.array_equal(arrays[name], wanted)
            assert numpy.array_equal(numpy.load(f"restored/{name}.npy"), wanted)
    """, store / "run")
