"""Writes a process's console the way a container runtime writes a pod's log."""

import threading
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

MAX_ENTRY = 16 * 1024


def name_pod_log(logs_dir: Path, namespace: str, pod: str, container: str) -> Path:
    """Where the kubelet would keep the log of a new pod."""
    return logs_dir / f"{namespace}_{pod}_{uuid.uuid4()}" / container / "0.log"


def copy_stream(source: IO[bytes], stream: str, log: Path) -> threading.Thread:
    """Append *source* to *log* in the CRI format, from a thread that ends when *source* does."""

    def copy() -> None:
        with source, log.open("ab", buffering=0) as file:
            while text := source.readline(MAX_ENTRY):
                whole = text.endswith(b"\n") or len(text) < MAX_ENTRY
                head = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}000Z {stream} {'PF'[whole]} "
                file.write(head.encode() + text.removesuffix(b"\n") + b"\n")

    log.parent.mkdir(parents=True, exist_ok=True)
    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread
