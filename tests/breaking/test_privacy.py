"""What may be shared. Every command here is also checked for IDs in its output, temp files and network use."""

import sys
from functools import partial

from tests.breaking.commands import PATIENT_ID, command


def test_no_report_log_or_model_names_a_patient(site, tmp_path):
    command("compare", site.trees, site.decoder, "--out", tmp_path).succeeded()
    command("score", site.trees, "--as-of", "last", "--out", tmp_path / "list.csv").succeeded()
    files = [file for folder in (site.trees, site.decoder, tmp_path) for file in folder.rglob("*") if file.is_file()]
    texts = [file for file in files if file.suffix in {".html", ".json", ".yaml", ".csv", ".txt"}]
    assert [file.name for file in texts if PATIENT_ID.search(file.read_text("utf-8"))] == ["list.csv"]


def test_a_use_of_the_network_would_be_noticed(site, tmp_path):
    pretended = partial(sys.audit, "socket.getaddrinfo")
    assert command("prepare", *site.data, f"out={tmp_path}", fault=pretended, write=0).status == 70
