"""railyard.torch.Dataset, in real DataLoaders."""

from harness.places import Place
from harness.python import Python
from harness.torch_jobs import Ranks

_SAMPLES = """
        import functools, itertools, random, railyard.torch
        from torch.utils.data import DataLoader
        from railyard.torch import Dataset
        samples = [b"%03d" % number for number in range(53)]
        os.mkdir("data")
        for sample in samples:
            Path("data", sample.decode()).write_bytes(sample)
"""


def test_a_job_resumes_with_other_ranks_workers_and_batches(torch: Python) -> None:
    torch(_SAMPLES + """
        chance, orders = random.Random(1), []
        for epoch in range(4):
            state = Dataset("data", seed=7).state_dict() | {"epoch": epoch}
            seen = []
            while state["epoch"] == epoch:
                size, workers, batch, steps = (chance.randint(1, most) for most in (3, 3, 5, 4))
                states = []
                for rank in range(size):
                    data = Dataset("data", rank=rank, world_size=size)
                    data.load_state_dict(json.loads(json.dumps(state)))
                    data.set_epoch(epoch)
                    loader = DataLoader(data, batch, num_workers=(workers + rank) % 3)
                    batches = data.track(loader)
                    seen += itertools.chain(*itertools.islice(batches, steps))
                    states.append(data.state_dict())
                assert states == states[:1] * size
                state = states[0]
            assert sorted(seen) == samples and seen not in orders and state["position"] == 0
            orders.append(seen)
    """)


def test_names_come_from_a_list_a_prefix_or_a_version(torch: Python, s3: Place) -> None:
    torch(_SAMPLES + """
        Path("data/all").write_bytes(b"".join(samples))
        railyard.copy("data", args[0] + "/plain", recursive=True)
        railyard.save("data", args[0] + "/box", "one", pack=True)
        railyard.save("data", args[0] + "/box", "two", include="001")
        ranges = [("all", 3 * number, 3) for number in range(53)]
        for location, options in (("/plain", {}), ("/box", {"version": "one"})):
            dataset = functools.partial(Dataset, args[0] + location, **options)
            assert list(dataset(shuffle=False)) == [*samples, b"".join(samples)]
            assert list(dataset(["007"], transform=lambda sample: sample.name)) == ["007"]
            assert list(dataset(ranges, shuffle=False)) == samples
            with raises(EOFError, "all ends"):
                list(dataset([("all", 158, 2)]))
            with raises(FileNotFoundError, "missing"):
                list(dataset(["missing"]))

        data = dataset(ranges)
        for context in ("fork", "spawn"):
            loader = DataLoader(data, 4, num_workers=2, persistent_workers=True,
                                multiprocessing_context=context)
            first, second = ([*itertools.chain(*data.track(loader))] for _ in range(2))
            assert first != second and sorted(first) == sorted(second) == samples
        assert data.epoch == 4 and sorted(itertools.chain(*loader)) == samples
        with raises(RuntimeError, "track"):
            data.state_dict()
        with raises(ValueError, "other samples"):
            data.load_state_dict(dataset().state_dict())
        assert [len(list(dataset(ranges, rank=rank, world_size=3, drop_last=True)))
                for rank in range(3)] == [17] * 3
        with raises(ValueError, "container=True"):
            Dataset(args[0] + "/box")
    """, s3 / "set")


def test_no_loop_loses_or_repeats_a_sample(torch: Python) -> None:
    torch(_SAMPLES + """
        import logging, warnings, lightning, torch
        logging.disable(), warnings.simplefilter("ignore")
        data = Dataset("data")
        loader, seen = DataLoader(data, 5), []
        while data.epoch == 0:
            seen += itertools.chain(*itertools.islice(data.track(loader), 4))
        assert sorted(seen) == samples

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.layer, self.epochs = torch.nn.Linear(1, 1), [[], [], []]
            def training_step(self, batch): self.epochs[self.current_epoch] += batch
            def configure_optimizers(self): return torch.optim.SGD(self.parameters(), 0.1)

        for kind, orders in ((DataLoader, 1), (railyard.torch.Loader, 3)):
            lightning.Trainer(max_epochs=3, barebones=True).fit(
                model := Model(), kind(Dataset("data"), batch_size=5, num_workers=2))
            assert list(map(sorted, model.epochs)) == [samples] * 3
            assert len(set(map(tuple, model.epochs))) == orders
    """)


def test_ranks_may_get_it_from_their_parent(torch: Python) -> None:
    torch(_SAMPLES + """
        import pickle, torch, torch.distributed as dist
        forked = Dataset("data")
        sent = pickle.dumps(forked)

        def train(rank):
            dist.init_process_group("gloo", f"file://{os.getcwd()}/group", rank=rank, world_size=2)
            for data in (forked, pickle.loads(sent)):
                for turn in range(2):
                    if turn == rank:
                        assert len(list(data)) == 27 - rank and data.epoch == 1
                    dist.barrier()

        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
    """)


def test_ranks_share_it_and_checkpoint_its_state(ranks: Ranks) -> None:
    script = """
        import itertools, railyard.torch
        names = [str(number) for number in range(20)]
        for name in names if rank == 0 else ():
            railyard.put("data/" + name, name.encode())
        dist.barrier()
        data = railyard.torch.Dataset("data", names, transform=lambda sample: int(sample.name))
        loader = torch.utils.data.DataLoader(data, 2, num_workers=size)
        with railyard.Checkpointer("box", cache=cache, group=dist) as job:
            steps = None if job.load({"data": data}) else 2
            own = torch.cat([*itertools.islice(data.track(loader), steps)]).tolist()
            job.save(f"after-{size}", {"data": data})
        dist.all_gather_object(everyones := [None] * size, own)
        say(sum(everyones, []))
    """
    [first], [rest] = ranks("ab", script), ranks("a", script)
    assert len(first) == 8 and sorted(first + rest) == list(range(20))
