"""Lightning, Hugging Face's Trainer and safetensors, with the real libraries."""

import random
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from harness.command import Job
from harness.places import Place
from harness.python import Python
from harness.torch_jobs import Ranks


def kill_soon_after(jobs: list[Job], condition: Callable[[], object], seed: str) -> None:
    jobs[0].wait_until(condition)
    time.sleep(random.Random(seed).random() / 2)
    for job in jobs:
        job.process.kill()
    for job in jobs:
        job.process.wait()


LIGHTNING = """
import logging, torch, lightning, railyard.torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
logging.disable(logging.WARNING)

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(300, 300)

    def training_step(self, batch, index):
        Path(f"epoch-{self.current_epoch}").touch()
        self.log("score", float([5, 1, 6, 2, 7, 3, 8][self.current_epoch % 7]))
        return (self.layer(batch + self.global_rank) - batch).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

def fit(epochs, plugins, start=None, **options):
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=epochs, plugins=[*plugins, LightningEnvironment()],
        default_root_dir=f"local/{os.environ.get('RANK')}", enable_progress_bar=False,
        enable_model_summary=False, use_distributed_sampler=False, **options)
    data = torch.utils.data.DataLoader(torch.eye(300)[:8], batch_size=4)
    trainer.fit(model := Model(), data, ckpt_path=start)
    return trainer, model.layer.weight

def names(container):
    return [version.name for version in railyard.versions(container)]
"""


def test_lightning_resumes_a_killed_job_on_empty_disks(ranks: Ranks, s3: Place,
                                                       tmp_path: Path) -> None:
    script = LIGHTNING + """
os.environ.update(LOCAL_RANK=str(rank))
plugin, ddp = railyard.torch.CheckpointIO(args[0]), {"strategy": "ddp", "devices": size}
start = plugin.resume()
done = plugin.load_checkpoint(start)["epoch"] + 1 if start else 0
_, weights = fit(done + int(args[1]), [plugin], start, **ddp)
assert weights.equal(fit(done + int(args[1]), [], enable_checkpointing=False, **ddp)[1])
say([done, names(args[0])])
"""
    kill_soon_after(ranks.start("ab", script, s3 / "run", "100000"),
                    (tmp_path / "epoch-3").exists, "lightning")
    begun = max(int(path.name.split("-")[1]) for path in tmp_path.glob("epoch-*"))
    shutil.rmtree(tmp_path / "local")
    ((done, names),) = ranks("ab", script, s3 / "run", "3")
    assert begun <= done <= begun + 1
    # The kill may have come between a save and the removal of the one before it.
    assert names[-1] == f"epoch={done + 2}-step={2 * done + 6}.ckpt" and len(names) <= 3


def test_lightning_keeps_what_model_checkpoint_asks_for(torch: Python, s3: Place,
                                                        dead_port: int) -> None:
    torch(LIGHTNING + """
import shutil
from lightning.pytorch.plugins import AsyncCheckpointIO
CheckpointIO = railyard.torch.CheckpointIO

def epochs_of(plugin, paths):
    return sorted(plugin.load_checkpoint(path)["epoch"] for path in paths)

# The names collide unless ModelCheckpoint sees its files, also after the disk is lost.
for epochs in (3, 7):
    plugin = CheckpointIO(args[0] + "/best")
    best = ModelCheckpoint("local/best", "best", "score", save_top_k=3, save_last=True)
    trainer, weights = fit(epochs, [plugin], plugin.resume(), callbacks=[best], logger=False)
    shutil.rmtree("local")
assert epochs_of(plugin, best.best_k_models) == [1, 3, 5]
assert sorted(names(args[0] + "/best")) == ["best-v1.ckpt", "best-v2.ckpt", "best.ckpt",
                                            "last.ckpt"]
assert plugin.resume() == "last.ckpt"

# Two callbacks use one file name, and the one that saves last has no optimizer state.
plugin = CheckpointIO(args[0] + "/two")
full = ModelCheckpoint("local/full", save_last="link")
light = ModelCheckpoint("local/light", save_weights_only=True, every_n_epochs=1,
                        save_on_train_epoch_end=True, monitor="epoch", mode="max")
trainer, _ = fit(3, [plugin], callbacks=[full, light], logger=False)
assert names(args[0] + "/two") == ["epoch=2-step=6.ckpt", "epoch=2-step=6.ckpt-2"]
assert plugin.resume() == "epoch=2-step=6.ckpt"
assert "optimizer_states" not in plugin.load_checkpoint(light.best_model_path)
assert epochs_of(plugin, ["local/full/last.ckpt"]) == [2]
again = ModelCheckpoint("local/full", save_last="link")
assert fit(7, [plugin], "last", callbacks=[again], logger=False)[1].equal(weights)

fit(4, [AsyncCheckpointIO(plugin := CheckpointIO(args[0] + "/async"))])
assert plugin.resume() == "epoch=3-step=8.ckpt"

plugin = CheckpointIO(args[0] + "/removed")
plugin.save_checkpoint({"epoch": 1}, "local/caf\u00e9 1.ckpt")
plugin.remove_checkpoint("local/caf\u00e9 1.ckpt")
plugin.save_checkpoint({"epoch": 9}, "local/.temp.ckpt")
assert epochs_of(plugin, [plugin.resume(), "local/.temp.ckpt"]) == [1, 9]
plugin.save_checkpoint({"epoch": 2}, "local/second.ckpt")
assert names(args[0] + "/removed") == ["second.ckpt"]
with raises(FileNotFoundError, "no checkpoint local/absent.ckpt"):
    plugin.load_checkpoint("local/absent.ckpt")

assert CheckpointIO("new").resume() is None
for container in ("unmounted/run", "s3://no-such-bucket/run"):
    with raises(FileNotFoundError):
        CheckpointIO(container).resume()
os.environ["S3_ENDPOINT_URIS"] = args[1]
with raises(OSError, args[1].split("/")[-1]):
    CheckpointIO(args[0] + "/best", retry_count=0).resume()
""", s3 / "runs", f"http://127.0.0.1:{dead_port}")


TRAINER = """
import logging, shutil, torch, transformers, railyard.torch
logging.disable(logging.WARNING)
transformers.logging.disable_progress_bar()
sys.stdout = open(os.devnull, "w")

class Progress(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        Path(f"step-{state.global_step}").touch()
        control.should_training_stop = state.global_step >= self.last

def trainer_for(output, callbacks, **options):
    transformers.set_seed(0)
    # Dropout makes the weights depend on each rank's random state.
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(
        vocab_size=50, n_positions=8, n_embd=16, n_layer=1, n_head=2))
    data = [{"input_ids": row, "labels": row} for row in torch.randint(50, (64, 8))]
    arguments = transformers.TrainingArguments(
        output, use_cpu=True, report_to=[], disable_tqdm=True, max_steps=100000, save_steps=2,
        learning_rate=0.01, per_device_train_batch_size=2, **options)
    return transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:2],
                                callbacks=[*callbacks, Progress()])

def train(trainer, last, start=None):
    Progress.last = last
    trainer.train(resume_from_checkpoint=start)
    return trainer.model.state_dict()
"""


def test_the_trainer_resumes_a_killed_job_whose_nodes_share_no_folder(ranks: Ranks, s3: Place,
                                                                      tmp_path: Path) -> None:
    script = TRAINER + """
os.environ.update(LOCAL_RANK=str(rank), LOCAL_WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1")
# The Trainer cannot load an optimizer onto "cpu:0", which is the default for several ranks.
os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
callback = railyard.torch.TrainerCallback(args[0], cache=f"local/{cache}", keep=2)
trainer = trainer_for(args[1] or f"local/output-{rank}", [callback], save_total_limit=1)
torch.manual_seed(rank)
start = callback.resume(trainer.args)
done = int(start.split("-")[-1]) if start else 0
weights = train(trainer, done + int(args[2]), start)
unbroken = trainer_for("unbroken", [], save_strategy="no")
torch.manual_seed(rank)
torch.testing.assert_close(weights, train(unbroken, done + int(args[2])), rtol=0, atol=0)
say([done, [version.name for version in railyard.versions(args[0])]])
"""
    kill_soon_after(ranks.start("ab", script, s3 / "run", "", "100000"),
                    (tmp_path / "step-9").exists, "trainer")
    reached = max(int(path.name.split("-")[1]) for path in tmp_path.glob("step-*"))
    shutil.rmtree(tmp_path / "local")
    ((done, names),) = ranks("ab", script, s3 / "run", "local/shared", "4")
    # One checkpoint may have been under way, and two in the cache.
    assert reached - 6 <= done <= reached
    assert names == [f"checkpoint-{done + 2}", f"checkpoint-{done + 4}"]


def test_the_trainer_gets_its_best_model_and_no_half_written_files(torch: Python,
                                                                   s3: Place) -> None:
    torch(TRAINER + """
def run(last):
    callback = railyard.torch.TrainerCallback(args[0], cache="cache")
    # The loss falls, so an early checkpoint stays the best.
    trainer = trainer_for("output", [callback], eval_strategy="steps", eval_steps=2,
                          load_best_model_at_end=True, metric_for_best_model="loss",
                          greater_is_better=True)
    start = callback.resume(trainer.args)
    return start, train(trainer, last, start)

start, best = run(6)
assert start is None
state = json.loads(Path("output/checkpoint-6/trainer_state.json").read_text())
shutil.rmtree("output")
for step in (6, 8):
    Path(f"output/checkpoint-{step}").mkdir(parents=True)
    for name in ("model.safetensors", "left-over"):
        Path(f"output/checkpoint-{step}/{name}").write_text("half")
start, weights = run(8)
assert start == "output/checkpoint-6" and not Path(start, "left-over").exists()
torch.testing.assert_close(weights, best, rtol=0, atol=0)
railyard.restore(args[0], "restored", "checkpoint-8")
stored, local = set(os.listdir("restored")), set(os.listdir("output/checkpoint-8"))
assert stored == local - {"left-over"}, (stored, local)
folders = sorted(os.listdir("output"))
assert folders == [f"checkpoint-{step}" for step in (state["best_global_step"], 6, 8)], folders

with raises(FileNotFoundError):
    railyard.torch.TrainerCallback("unmounted/run", cache="cache").resume(
        trainer_for("output", []).args)
""", s3 / "run")


SAFETENSORS = """
import safetensors.torch, torch
from railyard import _safetensors
from railyard.torch import load_safetensors
assert not {"lightning", "transformers"} & set(sys.modules)
INDEX = "model.safetensors.index.json"

def bytes_of(tensors):
    return {name: (tensor.dtype, tensor.shape, tensor.numel() and
                   tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
            for name, tensor in tensors.items()}
"""


def test_safetensors_load_from_anywhere(torch: Python, s3: Place) -> None:
    torch(SAFETENSORS + """
def write(seed):
    torch.manual_seed(seed)
    tensors = {str(dtype): torch.randint(2 if dtype == torch.bool else 256, (3, 16),
                                         dtype=torch.uint8).view(dtype)
               for dtype in safetensors.torch._SIZE}
    tensors |= {"big": torch.randn(900, 1001), "scalar": torch.randn(()), "empty": torch.ones(0, 3)}
    shards = {name: f"part-{number % 3}.safetensors" for number, name in enumerate(tensors)}
    Path("model/single").mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(tensors, "model/single/model.safetensors", {"format": "pt"})
    for shard in set(shards.values()):
        safetensors.torch.save_file({name: tensors[name] for name in tensors
                                     if shards[name] == shard}, f"model/{shard}")
    Path("model", INDEX).write_text(json.dumps({"weight_map": shards}))
    return bytes_of(tensors)

containers, wanted = ["run", args[0] + "/run"], {}
for seed in (1, 2):
    wanted[seed] = write(seed)
    for container in containers:
        railyard.save("model", container, f"step-{seed}")
railyard.copy("model", args[0] + "/plain", recursive=True)
for top in ("model", args[0] + "/plain", *containers):
    for path in ("", "/", "/" + INDEX, "/single", "/single/model.safetensors"):
        assert bytes_of(load_safetensors(top + path)) == wanted[2], top + path
    with raises(FileNotFoundError, "absent"):
        load_safetensors(top + "/absent")
    with raises(FileNotFoundError, "step-9"):
        load_safetensors(top, version="step-9")
for container in containers:
    assert bytes_of(load_safetensors(container, version="step-1")) == wanted[1]
    with railyard.open(container, "single/model.safetensors", "wb") as file:
        file.write(safetensors.torch.save(edited := {"x": torch.ones(2)}))
    assert bytes_of(load_safetensors(container + "/single")) == bytes_of(edited)

# A commit comes between the headers and the data.
load = _safetensors._load
def load_after(change):
    _safetensors._load = lambda *given: (change(), load(*given))[1]
railyard.save("model", "busy", "old")
write(3)
load_after(lambda: railyard.save("model", "busy", "new"))
assert bytes_of(load_safetensors("busy")) == wanted[2]
load_after(lambda: safetensors.torch.save_file(
    {"y": torch.ones(1 << 20)}, "model/single/model.safetensors"))
with raises(OSError, "changed while it was read"):
    load_safetensors("model/single")
_safetensors._load = load

# With no GPU, the path for devices fills tensors in host memory.
_safetensors._MAX_STAGED_BYTES = 1_000_003
class Device(str):
    type = "other"
folder = next(_safetensors._folders(args[0] + "/run", "step-1", {}))
assert bytes_of(load(folder, _safetensors._find_tensors(folder, INDEX), Device("cpu"))) == wanted[1]
""", s3 / "models")


def test_malformed_safetensors_are_refused(torch: Python) -> None:
    torch(SAFETENSORS + """
def file(header, data=bytes(8)):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data

def entry(begin=0, end=8, shape=[2], dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}

def index(shard, key="a"):
    return json.dumps({"weight_map": {key: shard}}).encode()

good = file({"a": entry()})
files = [
    (b"", "truncated"), (good[:20], "truncated"), (good[:-1], "truncated"),
    (b"\\xff" * 16, "header length"), (file(b"{"), "not valid JSON"), (file([]), "JSON object"),
    (file(b"[" * 100000), "not valid JSON"), (file(b'{"a": 1, "a": 1}'), "twice"),
    (file({"a": entry(), "b": entry(4, 8, [1])}), "overlaps"), (file({"a": entry(4, 12)}), "gap"),
    (file({"a": entry(0, 1 << 50, [1 << 48])}), "truncated"),
    (file({"a": entry(shape=[3])}), "needs 12 bytes"), (file({"a": entry(8, 0)}), "needs 8 bytes"),
    (file({"a": entry(shape=[-2])}), "valid shape"), (file({"a": None}), "valid shape"),
    (file({"a": entry(0, 0, [0, 1 << 40, 1 << 40])}), "too large"),
    (file({"a": entry(dtype="F33")}), "dtype F33"),
    (file({"a": entry(shape=[3], dtype="F4")}), "even")]
indexes = [
    (b"\\xef\\xbb\\xbf" + index("good"), "BOM"), (b"", "not valid JSON"), (b"{}", "weight_map"),
    (index("absent"), "missing shard"), (index("../bad/good"), "inside its folder"),
    (index(os.path.abspath("bad/good")), "inside its folder"), (index("good", "b"), "lacks it")]
cases = {f"{number}.{suffix}": case for suffix, some in (("safetensors", files), ("json", indexes))
         for number, case in enumerate(some)}
os.mkdir("bad")
Path("bad/good").write_bytes(good)
for name, (content, _) in cases.items():
    Path("bad", name).write_bytes(content)
railyard.save("bad", "run")
for top in ("bad", "run"):
    for name, (_, cause) in cases.items():
        for text in (name, cause):
            with raises(ValueError, text):
                load_safetensors(f"{top}/{name}")
""")
