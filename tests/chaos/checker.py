"""Judges a finished chaos run from the kernel's locks, the victims' journal and the callers' notes.

The store is asked only for what it alone can show: its endings, its families, its patches, and the
requests of callers that died before they heard a reply.
"""

import json
import math
import re
from collections import Counter, defaultdict
from functools import cached_property
from itertools import pairwise

from chaos.caller import DELAY, MAX_TOKENS, RETRIES, held

STOPS = ("kill", "steer", "move")


def subagent_of(run_id):
    return run_id.partition("-")[0]


def read_calls(folder):
    calls = {}
    for line in (folder / "calls").read_text().splitlines():
        try:
            note = json.loads(line)
        except ValueError:  # its caller was killed as it wrote, and so did nothing more
            continue
        if "call" in note:
            calls[note["call"]] = note
        else:
            calls[note["reply"]] |= {**note, "at": calls[note["reply"]]["at"], "answered": note["at"]}
    return calls


class Checker:
    def __init__(self, folder, client, lethal_faults, full_disks):
        """`lethal_faults` lists (worker, from, to): when that worker's runs may rightly have died.

        `full_disks` lists (host, from, to): when that host's saves may rightly have failed.
        """
        self.full_disks = full_disks
        self.folder, self.client, self.lethal_faults = folder, client, lethal_faults
        self.calls = read_calls(folder)
        self.journal = [
            entry.split() for entry in re.findall(r"\[([^][]*)]", (folder / "journal").read_text())
        ]
        self.starts = {run: (float(at), worker) for what, run, at, worker in self.journal if what == "start"}
        self.subagents, after = {}, None
        while page := client.list(limit=1000, after=after):
            self.subagents |= {each.id: each for each in page}
            if not (after := page.next):
                break
        self.runs = {run.id: run for each in self.subagents.values() for run in each.runs}
        self.stops = defaultdict(list)
        for call in self.calls.values():
            if call["verb"] in STOPS:
                self.stops[call["target"]].append(call)

    def stop_asked(self, run_id, after, verbs=STOPS):
        """Whether some call that was not over by that time may rightly have stopped the run."""
        subagent = subagent_of(run_id)
        while subagent:
            for call in self.stops[subagent]:
                over = call["answered"] if call.get("confirmed") else math.inf
                own_replacement = call["verb"] != "kill" and run_id in call.get("runs", ())
                if call["verb"] in verbs and over > after and not own_replacement:
                    return True
            subagent, verbs = self.subagents[subagent].parent, ("kill",)
        return False

    def was_struck(self, run):
        """Whether its worker met a lethal fault between the run's claim and its ending."""
        return bool(run.started_at and run.ended_at) and any(
            name == run.worker and since < run.ended_at.timestamp() and run.started_at.timestamp() < to
            for name, since, to in self.lethal_faults
        )

    def survivors(self):
        noted = {run for call in self.calls.values() for run in call.get("survivors", ())}
        return noted | {lock.stem for lock in self.folder.glob("*-*.lock") if held(lock)}

    def overlaps(self):
        return {run for what, run, *_ in self.journal if what == "overlap"}

    def double_starts(self):
        return {
            run
            for run, n in Counter(run for what, run, *_ in self.journal if what == "start").items()
            if n > 1
        }

    def wrong_victims(self):
        finished = {run for what, run, *_ in self.journal if what == "end"}
        return {
            run
            for run, (at, _) in self.starts.items()
            if run not in finished
            and not self.stop_asked(run, at)
            and not self.was_struck(self.runs[run])
            and not self.met_its_budget(run)
        }

    def lost_requests(self):
        lost = {run.id for run in self.runs.values() if not run.done or run.unconfirmed}
        for name, call in self.calls.items():
            runs = call.get("runs", [])
            if call["verb"] == "steer" and not runs and call.get("error") in (None, "StopUnconfirmed"):
                runs = [
                    event.run_id for event in self.client.events(call["target"]) if event.text == f"<{name}>"
                ]
            if call["verb"] == "kill":
                late = call.get("confirmed") and any(
                    self.starts.get(run, [0])[0] > call["answered"] for run in runs
                )
                lost |= {name} if late else set()
            elif runs and call["verb"] != "move" and not self.carried_out(name, call, runs[0]):
                lost.add(name)
        return lost

    def carried_out(self, name, call, run_id):
        stdin, run = self.folder / f"{run_id}.stdin", self.runs.get(run_id)
        if stdin.exists() and (call["verb"] not in ("steer", "send") or f"<{name}>" in stdin.read_text()):
            return True
        if self.met_its_budget(run_id) or (run and self.was_struck(run)):
            return True
        cut_short = not any(what == "end" and run == run_id for what, run, *_ in self.journal)
        return bool(run) and cut_short and self.stop_asked(run_id, call["at"])

    def tokens_of(self, runs):
        return sum(run.usage.input_tokens + run.usage.output_tokens for run in runs if run.usage)

    def family_tokens(self, subagent):
        children = (self.subagents[child] for child in subagent.children)
        return self.tokens_of(subagent.runs) + sum(map(self.family_tokens, children))

    def met_its_budget(self, run_id):
        """It says so, or was lost while it stopped, and a family that it belongs to did use that much."""
        run, subagent = self.runs.get(run_id), self.subagents.get(subagent_of(run_id))
        while run and subagent and run.error and run.error.code in ("budget", "worker_lost"):
            if subagent.budget and self.family_tokens(subagent) >= MAX_TOKENS:
                return True
            subagent = self.subagents.get(subagent.parent)
        return False

    def starts_past_a_budget(self):
        late = set()
        for subagent in (each for each in self.subagents.values() if each.budget):
            started = sorted(
                (run for run in subagent.runs if run.id in self.starts), key=lambda run: run.started_at
            )
            late |= {run.id for n, run in enumerate(started) if self.tokens_of(started[:n]) >= MAX_TOKENS}
        return late

    def miscounted_usage(self):
        wrong = {
            id
            for id, each in self.subagents.items()
            if each.budget and each.budget.tokens != self.family_tokens(each)
        }
        in_all = sum(each.input_tokens + each.output_tokens for each in self.client.usage().values())
        return wrong if in_all == self.tokens_of(self.runs.values()) else {*wrong, "the ledger"}

    def early_starts(self):
        return {
            run.id
            for run in self.runs.values()
            if run.label == "delayed" and run.cause == "spawn" and run.id in self.starts
            if self.starts[run.id][0] < run.created_at.timestamp() + DELAY
        }

    def wrong_retries(self):
        again = ((run, self.runs[run.replaces]) for run in self.runs.values() if run.attempt > 1)
        return {run.id for run, failed in again if run.attempt > RETRIES + 1 or not failed.error.retryable}

    def changed_endings(self):
        seen = (
            (run, state) for call in self.calls.values() for run, state in call.get("endings", {}).items()
        )
        return {run for run, state in seen if run not in self.runs or self.runs[run].state != state}

    @cached_property
    def ledgers(self):
        """The lines that each portable subagent's patch adds to its ledger."""
        portable = [each.id for each in self.subagents.values() if each.portable]
        return {id: re.findall(r"^\+(\w.*)", self.client.diff(id).decode(), re.M) for id in portable}

    def lost_work(self):
        written = (run for what, run, *_ in self.journal if what == "wrote")
        missing = {run for run in written if run not in self.ledgers.get(subagent_of(run), [run])}
        return {run for run in missing if not self.met_a_full_disk(self.subagents[subagent_of(run)])}

    def met_a_full_disk(self, subagent):
        """A save that did is no loss, so long as the subagent's changes say that it failed.

        It may come well after its run's end, and a run that never started may follow it.
        """
        reason = self.client.changes(subagent.id).unsaved
        return bool(reason) and any(
            self.disk_was_full(self.runs[event.run_id], event.at.timestamp())
            for event in self.client.events(subagent.id)
            if event.text == f"its work could not be saved: {reason}"
        )

    def disk_was_full(self, run, reported_at):
        """At some time since the run's claim. A frozen worker may report it much later."""
        return any(
            name == run.host and since < reported_at and run.started_at.timestamp() < to
            for name, since, to in self.full_disks
        )

    def mixed_up_work(self):
        """A ledger must have only its own subagent's runs, each once and in the order of their starts."""
        return {
            id
            for id, lines in self.ledgers.items()
            if lines != [run for run in self.starts if subagent_of(run) == id and run in lines]
        }

    def unusable_checkouts(self):
        """Some of git's words for a full disk name no cause. A stale lock is never one of them."""
        return {
            run
            for what, run, at, _ in self.journal
            if what == "stuck"
            if "File exists" in self.git_said(run) or not self.disk_was_full(self.runs[run], float(at))
        }

    def git_said(self, run_id):
        return "".join(path.read_text() for path in self.folder.glob(f"{run_id}.git"))

    def failed_for_a_host(self):
        """Every run here is sound, so only its host can keep it from starting."""
        codes = ("start_failed", "prepare_failed", "worker_error")
        return {run.id for run in self.runs.values() if run.error and run.error.code in codes}

    def handed_back(self):
        events = (event for id in self.subagents for event in self.client.events(id))
        return sum("handed it back" in event.text for event in events)

    def changes_of_host(self):
        hosts = ([run.host for run in each.runs if run.id in self.starts] for each in self.subagents.values())
        return sum(one != other for each in hosts for one, other in pairwise(each))

    def verdict(self):
        kinds = (
            "survivors",
            "overlaps",
            "double_starts",
            "wrong_victims",
            "lost_requests",
            "changed_endings",
            "lost_work",
            "mixed_up_work",
            "unusable_checkouts",
            "failed_for_a_host",
            "starts_past_a_budget",
            "miscounted_usage",
            "early_starts",
            "wrong_retries",
        )
        return {kind: sorted(getattr(self, kind)()) for kind in kinds}

    def stories(self, violations):
        """All that the store knows of the subagents that they name."""
        lines = [f"{kind}: {names}" for kind, names in violations.items() if names]
        names = [name for names in violations.values() for name in names]
        runs = [run for name in names for run in self.calls.get(name, {}).get("runs", [name])]
        for id in {*map(subagent_of, runs)} & {*self.subagents}:
            lines += [
                self.subagents[id].model_dump_json(exclude_none=True),
                f"ledger: {self.ledgers.get(id)}",
                f"git: {self.git_said(f'{id}-*')}",
            ]
            lines += (f"{e.at:%T.%f} {e.run_id} {e.kind} {e.text!r}" for e in self.client.events(id))
        return "\n".join(lines)
