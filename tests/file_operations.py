"""Make random file operations from Python and from a shell, and write down all that they show.

It is run with a seed, the file to write to, and the folders to work in.
"""

import errno
import os
import random
import shutil
import stat
import subprocess
import sys
from pathlib import Path

NAMES = ("a", "b", "c", "d", "e")
STEPS = 250
SHELL = (
    'echo $RANDOM_TEXT > "$1"',
    'echo $RANDOM_TEXT >> "$1"',
    'cat "$1"',
    'cp "$1" "$2"',
    # How far a copy into itself gets depends on the order of inodes.
    'case $(realpath -m "$2")/ in "$(realpath -m "$1")"/*) exit;; esac; cp -rP "$1" "$2"',
    'mv -T "$1" "$2"',
    'mkdir -p "$1/x/y"',
    'rm -f "$1"',
    'rm -r "$1"',
    'chmod 750 "$1"',
    'touch -d 2001-02-03 "$1" && stat -Lc %Y "$1"',
    'truncate -s 3 "$1"',
    'ln -sT "$2" "$1"',
    'sed -i s/e/E/ "$1"',
    'find "$1" -type f | sort',
    'tar -cf - -C "$1" . | tar -tf - | sort',
    'cd "$1" && /bin/pwd -P && ls -A && echo here > new && cat ../*/new',
)


def plant_tree(folder, depth=2):
    """Make folders, files and a link, under the names that the operations use."""
    folder.mkdir(exist_ok=True)
    for name in NAMES[:2] if depth else ():
        plant_tree(folder / name, depth - 1)
    for name in NAMES[2:4]:
        (folder / name).write_text(f"the user's {name} at depth {depth}")
    (folder / "e").symlink_to("a" if depth else "c")


def change_open_file(path):
    descriptor = os.open(path, os.O_RDONLY)
    os.fchmod(descriptor, 0o751)
    os.utime(descriptor, (7, 7))
    os.close(descriptor)
    return oct(os.stat(path).st_mode), os.stat(path).st_mtime  # noqa: PTH116


def overwrite_start(path):
    with path.open("r+b") as file:
        return file.write(b"START")


PYTHON = {
    "write": lambda one, _: one.write_text("written"),
    "create": lambda one, _: one.open("x").close(),
    "update": lambda one, _: overwrite_start(one),
    "read": lambda one, _: one.read_text(),
    "list": lambda one, _: sorted((e.name, e.is_dir(), e.is_symlink()) for e in os.scandir(one)),
    "mkdir": lambda one, _: one.mkdir(),
    "unlink": lambda one, _: one.unlink(),
    "rmdir": lambda one, _: one.rmdir(),
    "rmtree": lambda one, _: shutil.rmtree(one),
    "replace": lambda one, other: one.replace(other),
    "link": lambda one, other: other.with_name("twin").hardlink_to(other),
    "symlink": lambda one, other: one.symlink_to(other),
    "chmod": lambda one, _: one.chmod(0o755),
    "fchmod": lambda one, _: change_open_file(one),
    "chown": lambda one, _: os.chown(one, os.getuid(), os.getgid()),
    "utime": lambda one, _: (os.utime(one, (5, 5)), one.stat().st_mtime),
    "truncate": lambda one, _: os.truncate(one, 2),
    "resolve": lambda one, _: os.path.realpath(one),
}


def describe(folder):
    for parent, folders, files in sorted(os.walk(folder)):
        for path in (Path(parent, name) for name in sorted(folders + files)):
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else None
            yield path, oct(mode), path.readlink() if stat.S_ISLNK(mode) else content


def operate(chance, folders):
    def any_path():
        return Path(chance.choice(folders), *chance.choices(NAMES, k=chance.randint(1, 3)))

    for _ in range(STEPS):
        one, other = any_path(), any_path()
        if chance.random() < 0.4:
            line, variables = chance.choice(SHELL), {"RANDOM_TEXT": str(chance.random())}
            command = ["sh", "-c", line, "sh", one, other]
            done = subprocess.run(command, capture_output=True, env=os.environ | variables)
            yield line, one, other, done.returncode, done.stdout
            continue
        name = chance.choice(list(PYTHON))
        try:
            yield name, one, other, PYTHON[name](one, other)
        except OSError as error:
            yield name, one, other, errno.errorcode.get(error.errno)
    for folder in folders:
        yield from describe(folder)


if __name__ == "__main__":
    seed, report, *folders = sys.argv[1:]
    Path(report).write_text("\n".join(map(repr, operate(random.Random(seed), folders))))
