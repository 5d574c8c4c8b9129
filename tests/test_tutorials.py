"""Each tutorial runs in a Jupyter kernel, at a small size and without a network."""

import hashlib
import os
import re
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import nbformat
import pooch
import pytest
import torch
from jupyter_client import AsyncKernelManager
from jupyter_core.utils import run_sync
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "tutorials"
REAL_LOGS = {"6-sepsis": "sepsis.csv", "10-decisions": "helpdesk.xes.gz"}
PATHS = sorted(FOLDER.glob("*.ipynb"), key=lambda path: int(path.stem.partition("-")[0]))
NOTEBOOKS = {path.stem: nbformat.read(path, 4) for path in PATHS}


def cells(name, kind):
    return [cell for cell in NOTEBOOKS[name].cells if cell.cell_type == kind]


def pictures(notebook):
    """The number of pictures under each cell."""
    return [
        sum("image/png" in output.get("data", {}) for output in cell.get("outputs", []))
        for cell in notebook.cells
    ]


def save_tiny_language_model(folder):
    transformers, tokenizers = map(pytest.importorskip, ["transformers", "tokenizers"])
    words = ["<s>", "<unknown>", " cat", " the", " my", ".", "!", "?"]
    vocabulary = {word: number for number, word in enumerate(words)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unknown>"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.Split(" ", "merged_with_next")
    core.decoder = tokenizers.decoders.Fuse()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<s>")
    tokenizer.save_pretrained(folder)
    config = transformers.GPT2Config(
        vocab_size=len(words), n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    torch.manual_seed(0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


@pytest.fixture(scope="module")
def kernel():
    """One for all the notebooks, since importing torch takes about as long as running one."""
    settings = {"PPTPP_QUICK": "1", "HF_HUB_OFFLINE": "1"}
    if "PPTPP_DATA" in os.environ:
        settings["PPTPP_DATA"] = os.path.abspath(os.environ["PPTPP_DATA"])
    manager = AsyncKernelManager()
    run_sync(manager.start_kernel)(
        env={name: value for name, value in os.environ.items() if name != "MPLBACKEND"} | settings
    )
    yield manager
    run_sync(manager.shutdown_kernel)(now=True)


# Runs before each notebook, which then has none of the names of the last, and a folder of its own.
FRESH = """\
import os, tempfile, pptpp.api.prepare
os.chdir({folder!r})
tempfile.tempdir = {folder!r}
pptpp.api.prepare.BUDGETS = (20_000, 20_000)
%reset -f
"""


@pytest.mark.tutorials
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_it_runs_and_draws_what_its_saved_copy_shows(name, kernel, request, tmp_path):
    if file := REAL_LOGS.get(name):
        assert (request.getfixturevalue("data") / "logs" / file).exists()
    if name == "7-text":
        # transformers takes a folder of this name before the hub's model.
        save_tiny_language_model(tmp_path / "distilbert" / "distilgpt2")
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", 4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(FRESH.format(folder=str(tmp_path))))
    client = NotebookClient(notebook, km=kernel, timeout=600)
    client.execute()
    client.kc.stop_channels()
    assert pictures(notebook)[1:] == pictures(NOTEBOOKS[name]) and any(pictures(notebook))


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_its_saved_copy_is_one_clean_run_whose_links_lead_to_files(name):
    code = cells(name, "code")
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    for output in (output for cell in code for output in cell.outputs):
        assert output.output_type != "error" and output.get("name") != "stderr"
    prose = "\n".join(cell.source for cell in cells(name, "markdown"))
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (FOLDER / target).exists()] == []


def test_the_index_lists_every_tutorial():
    listed = re.findall(r"\(([\w-]+)\.ipynb\)", (FOLDER / "README.md").read_text("utf-8"))
    assert listed == list(NOTEBOOKS) and len(listed) >= 10


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Runs the sepsis tutorial's download against a server of `tmp_path`, and gives the file."""
    monkeypatch.delenv("PPTPP_DATA", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    (source,) = [c.source for c in cells("6-sepsis", "code") if "pooch.retrieve" in c.source]

    def run(checksum):
        url = f"http://127.0.0.1:{server.server_port}/served.csv"
        names = {"os": os, "Path": Path, "pooch": pooch, "URL": url, "SHA256": checksum}
        exec(source, names)
        return Path(names["path"])

    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield run
        server.shutdown()


def test_the_download_is_checked_and_made_once(download, tmp_path):
    served, checksum = tmp_path / "served.csv", hashlib.sha256(b"the log").hexdigest()
    served.write_bytes(b"another log")
    with pytest.raises(ValueError, match="does not match"):
        download(checksum)
    served.write_bytes(b"the log")
    assert download(checksum).read_bytes() == b"the log"
    served.unlink()
    assert download(checksum).read_bytes() == b"the log"


@pytest.mark.parametrize("name", REAL_LOGS)
def test_the_checksum_is_that_of_the_log(data, name):
    checksum = hashlib.sha256((data / "logs" / REAL_LOGS[name]).read_bytes()).hexdigest()
    assert f'SHA256 = "{checksum}"' in cells(name, "code")[0].source
