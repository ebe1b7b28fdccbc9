"""Reads a subagent's last save."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from taskagents._client.session import Session
from taskagents._model import checks as check
from taskagents._model.errors import InvalidInput, NotFound
from taskagents._model.work_records import Changes
from taskagents._store.client_replies import LastSave
from taskagents._text.words import counted, quoted
from taskagents._work import changed, paths
from taskagents._work.save import File, Save

LOOK_EVERY = 2  # a host that dies as it saves wakes nobody


@dataclass(frozen=True)
class Saved:
    session: Session
    about: LastSave
    save: Save

    def changed_files(self) -> list[changed.Change]:
        blob = self.save.work and self.save.work.changed
        return changed.decode(b"".join(self.session.blobs.read("the list of changes", blob))) if blob else []

    def changes(self, files: list[changed.Change]) -> Changes:
        work = self.about["record"].get("work", {})
        return Changes.model_validate(
            {
                "base": self.save.base and (self.save.base.head or self.save.base.commit),
                "files": [
                    {**each, "secrets": self.save.secrets.get(each["path"], ())}
                    for each in map(changed.shown, files)
                ],
                "run_id": work.get("saved_run"),
                "saved_at": work.get("saved_at"),
                "unsaved": self.about.get("unsaved"),
            }
        )

    def patch(self) -> Iterator[bytes]:
        if self.save.work and self.save.work.patch:
            yield from self.session.blobs.read("the patch", self.save.work.patch)

    def file(self, name: str) -> File:
        if name not in self.save.collected:
            names = ", ".join(list(self.save.collected)[:10])
            has = (
                f"{counted(len(self.save.collected), 'file')}: {names}"
                if names
                else "none; spawn with collect"
            )
            raise NotFound(f"no file {quoted(name)} was collected; it has {has}")
        return self.save.collected[name]

    def content(self, name: str) -> Iterator[bytes]:
        return self.session.blobs.read(name, self.file(name).blob)

    def download(self, name: str, to: str | os.PathLike[str]) -> Path:
        """Into a folder the file goes under its own name."""
        path, executable = self.session.permitted("to", to), self.file(name).executable
        is_folder = path.is_dir() or os.fspath(to).endswith(("/", os.sep))
        folder, own_name = (path, name) if is_folder else (path.parent, path.name)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            paths.write_within(folder, own_name, self.content(name), executable=executable)
        except ConnectionError:
            raise
        except OSError as error:
            raise InvalidInput(f"cannot write {folder / own_name}: {error.strerror}") from None
        return folder / own_name


async def last_save(session: Session, target: str, *, portable: bool = False) -> Saved:
    """Waits for a save that is under way."""
    about, stored = await session.scripts.last_save(check.target(target))
    record = about["record"]
    if portable and not record.get("work", {}).get("portable"):
        raise InvalidInput(
            f"subagent {record['id']} keeps no record of its changes; spawn with repo, start_from or portable"
        )
    with session.store.watch([f"state:{record['id']}"]) as watch:
        while about["under_way"]:
            await watch.wait(monotonic() + LOOK_EVERY)
            about, stored = await session.scripts.last_save(target)
    return Saved(session, about, Save.model_validate_json(stored) if stored else Save())
