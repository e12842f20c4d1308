"""The plugin's settings."""

from typing import Literal

from podlight.config.base import Seconds, Section, parse_address


class Plugin(Section, frozen=True, kw_only=True):
    """What the plugin does inside Airflow."""

    format: Literal["json", "text"] = "json"
    """How a task's lines are written to the console."""
    forward: str = ""
    """The `host:port` of a Fluentd or Fluent Bit that also gets every line, as best it can."""
    forward_tag: str = "podlight.task"
    """The tag of those records."""
    flush_seconds: Seconds = 0.4
    """How long a finished task waits for its spans, and again for its forwarded lines, to leave."""
    tag_connections: bool = True
    """Name a task's libpq and PyMySQL connections after its attempt, unless they have a name."""
    stacks: bool = True
    """Sample a task's stack, to say where it hangs, was killed and spends its time."""
    silent_seconds: Seconds = 300
    """After this long with no output, a task's log gets its stack."""

    def __post_init__(self) -> None:
        if self.forward:
            parse_address(self.forward)
            if self.forward.startswith(":") or "/" in self.forward:
                raise ValueError("forward must look like fluent-bit:24224")
