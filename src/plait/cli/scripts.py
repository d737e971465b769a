"""`plait run`: runs a script as Python would, and reports on the jitted functions that it called."""

from __future__ import annotations

import sys
import traceback
import types
from collections.abc import Sequence
from pathlib import Path

from plait.capture.region import Captured
from plait.driver.events import Listener, recording
from plait.driver.explanation import Explanation
from plait.driver.state import Uncompiled
from plait.ir.statement import every_statement


def run_script(script: Path, arguments: Sequence[str]) -> tuple[int, list[Listener]]:
    """The script's exit status, and what became of its jitted functions."""
    saved = sys.argv, sys.path[:], sys.modules["__main__"]
    sys.modules["__main__"] = main = types.ModuleType("__main__")
    main.__file__ = file = str(script.absolute())  # its source must be found after it changes the working folder
    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    with recording() as listeners:
        try:
            exec(compile(script.read_bytes(), file, "exec", dont_inherit=True), vars(main))
        except SystemExit as stop:
            if isinstance(stop.code, int | None):
                return stop.code or 0, listeners
            print(stop.code, file=sys.stderr)
            return 1, listeners
        except BrokenPipeError:
            raise
        except Exception as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_code.co_filename != file:
                frames = frames.tb_next
            traceback.print_exception(error.with_traceback(frames))
            return 1, listeners
        finally:
            sys.argv, sys.path[:], sys.modules["__main__"] = saved
    return 0, listeners


def explanations(listeners: list[Listener]) -> list[Explanation]:
    """One for each function, however often it was jitted, with the first variant of each of its regions."""
    functions: dict[object, list[Listener]] = {}
    for listener in listeners:
        functions.setdefault((listener.name, listener.code, listener.code.co_filename), []).append(listener)
    result = []
    for group in functions.values():
        first: dict[object, Captured | Uncompiled] = {}
        for event in (event for listener in group for event in listener.events):
            if isinstance(event, Uncompiled):
                first[event] = event
            elif event.program is not None:
                first.setdefault(frozenset(each.lines for each in every_statement(event.program.body)), event)
        result.append(Explanation.of(group[0].name, group[0].code, first.values(), group[0].device))
    return result
