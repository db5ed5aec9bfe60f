"""One of several processes that save notes on one note_folder at the same time."""

import itertools
import os
import signal

import trio

from orchestrate.extensions import notes


def take_notes(*arguments):
    trio.run(_take_notes, *arguments)


async def _take_notes(starter, folder, me, count, dies_after_writes):
    note_folder, writes, write = notes.NoteFolder(folder), itertools.count(1), notes.write_atomically

    def write_and_perhaps_die(*arguments):
        write(*arguments)
        if next(writes) == dies_after_writes:
            os.kill(os.getpid(), signal.SIGKILL)

    notes.write_atomically = write_and_perhaps_die
    starter.send("ready")
    starter.recv()
    for number in range(count):
        name = f"p{me}-{number}"
        await note_folder.change(name, notes.new_note(name, "project", f"About {name}", name), None)
        seen = None
        while True:  # All add to this one, as a model would that is told what it was about to lose.
            body = f"{seen.body if seen else ''}\n{name}"
            try:
                await note_folder.change(
                    "common", notes.new_note("common", "project", "All", body), seen and seen.version
                )
                break
            except notes.ConflictError as error:
                seen = error.present
