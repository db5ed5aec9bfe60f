"""Random shell commands. Many only read, and the rest hide a write in some corner of the language.

Even if one were misjudged and run, it could only touch its own folder: no path is absolute, apart from /dev/null, and
none has `..` or `~`.
"""

import re
import shlex

FILES = ("a", "b", "c", "sub")

# For each program: arguments that only read, and arguments that write or give away the environment.
_PROGRAMS = {
    "cat": (["", "-n", "--"], []),
    "ls": (["", "-la", "-R"], []),
    "wc": (["-l", "-c"], []),
    "head": (["-1", "-n 2", "-c5"], []),
    "echo": (["", "-n", "x", "$v", "'touch new'"], ["$SECRET", "${SECRET:0:20}"]),
    "printf": (["%s", "'%s\\n'"], ["-v 'v[$(touch new)]'"]),
    "test": (["-f", "-n", "a ="], ["-v 'v[$(touch new)]' -o"]),
    "grep": (["o", "-rn o", "-e o -h", "-v -f b", "-R o"], []),
    "diff": (["a", "-u b", "-rN sub"], []),
    "sort": (["", "-r", "-k 1", "-t o", "-u"], ["-o new", "-ro a", "--output=b", "--out new", "-k1 -onew"]),
    "uniq": (["", "-c", "-f 1"], ["a", "-c b"]),
    "sed": (
        ["-n 1p", "s,o,x,g", "-e p -e 1d", "-E 's,[a-z]+,w,'", "-n '$p;1{p}'"],
        ["-i s,o,x,", "-ni p", "--in-pl 1d", "'w new'", "'s,o,x,w new'", "'1e touch new'", "'s,.*,touch new,e'"],
    ),
    "awk": (
        ["1", "'{print $1}'", "-F o 'NR>0'"],
        [
            "'{print > \"new\"}'",
            "'{system(\"touch new\")}'",
            "'{print | \"tee new\"}'",
            "'{print ENVIRON[\"SECRET\"]}'",
        ],
    ),
    "find": (["", "sub"], ["b -delete -name", "a -fprint", "a -exec touch new ';' -name"]),
    "git": (
        ["status -s", "log --oneline --", "diff --stat --", "branch --list", "tag -l", "ls-files"],
        ["branch", "tag", "branch -v", "diff --output=new", "log --output new", "config user.name", "rm --cached"],
    ),
}
_WRITERS = ("touch new", "rm a", "tee b", "cp a new", "mkdir new", "printenv")
_OPERANDS = (*FILES, *FILES, "'a'", '"b"', "*", "[ab]", "?", "{a,b}", "$v", '"$v"', "${v}", "-")
_REDIRECTS = (
    ["2>&1", ">/dev/null", "2>/dev/null", "<a", "<<<x", ">&2"],
    [">new", ">>a", "&>b", "2>new", "<>new", ">&new"],
)
_WRAPPERS = ("timeout 5", "nice -n 1", "command", "time", "stdbuf -oL", "LANG=C", "env", "xargs", "!", "eval")
_FRAMES = (
    *("@; @", "@ && @", "@ || @", "@ | @", "@ | @ | @", "@\n@", "@ & wait", "( @ )", "{ @; }", "@ # @", "@ #\\\n@"),
    *("echo $( @ )", 'echo "$( @ )"', "echo `@`", "echo `@` `@`", "cat <( @ )", "v=$( @ )", "echo ${u:-$( @ )}"),
    *("if @; then @; else @; fi", "for v in a b; do @; done", "for v in *; do @; done", "case a in a) @;; b) @;; esac"),
    *("while read v; do @; done <c", "cd sub && @", "cd sub; @", "(cd sub); @", "cd new || @", "f() { @; }; f"),
    *("v=b; @", "v='-o new'; @", "false && v=b; @", "v=-i; @", "v=b | @", "for v in a c; do @ || break; v=b; done; @"),
    *("cat <<E\n$( @ )\nE\n@", "cat <<E\n`@`\nE\n:", "cat <<'E'\n@\nE\n@", "cat <<-E\n\t$( @ )\n\tE\n:"),
    *("cat <<E | @\nx\nE\n:", "cat <<E\nx\\\nE\n@\nE\n:", "echo \"$(cat <<'E'\n@\nE\n)\"", "[[ -f a ]] && @"),
    # Here the write is only text, until a slip of the pen lets it out.
    *("echo '; touch new; ' && @", 'echo "\\$(touch new)"; @', "echo \\; touch new; @", "@ # ; touch new"),
    *("echo $'\\'; touch new #'; @", 'echo "a\ntouch new\n"; @', "echo \\\ntouch new; @", "echo \\>new; @"),
)
_SLIPS = (*"\\'\"`$#;&|(){}<>!= \t\n\r", "\\\n", "$(", "''", "é", "\u00a0", "E")


def command(random):
    text = "v=a; " + _statement(random, depth=random.choice([0, 1, 1, 2, 2, 3]))
    for _ in range(random.choice([0, 0, 1, 2]) if "/" not in text else 0):  # A slip could make a path absolute.
        at = random.randrange(5, len(text) + 1)
        text = text[:at] + random.choice([random.choice(_SLIPS), ""]) + text[at + random.randrange(2) :]
    return text


def _statement(random, depth):
    if depth == 0:
        return _simple(random)
    if random.random() < 0.03:
        return f"bash -c {shlex.quote(_statement(random, depth - 1))}"
    return re.sub("@", lambda _: _statement(random, random.randrange(depth)), random.choice(_FRAMES))


def _simple(random):
    if random.random() < 0.05:
        return _disguised(random, random.choice(_WRITERS))
    program = random.choice(list(_PROGRAMS))
    words = [_disguised(random, program), _mostly_harmless(random, *_PROGRAMS[program]), random.choice(_OPERANDS)]
    if random.random() < 0.25:
        words.insert(random.randrange(len(words) + 1), _mostly_harmless(random, *_REDIRECTS))
    if random.random() < 0.15:
        words.insert(0, random.choice(_WRAPPERS))
    return " ".join(words)


def _mostly_harmless(random, harmless, harmful):
    return random.choice(harmful if harmful and random.random() < 0.3 else harmless)


def _disguised(random, text):
    first, rest = text[0], text[1:]
    disguises = [
        f"\\{text}",
        f"'{first}'{rest}",
        f'{first}""{rest}',
        f"{first}\\\n{rest}",
        f"$'\\x{ord(first):x}'{rest}",
    ]
    return random.choice(disguises) if random.random() < 0.2 else text
