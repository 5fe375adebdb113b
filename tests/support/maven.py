"""Jars from Maven Central, for the tests that need a Java program. Each is listed in a `*.pom.xml` under `tests/`.

`python -m tests.support.maven` fetches them all, so that no download counts against a test's time limit.
"""

import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from tailrace.demo import programs
from tests.support import servers

JAVA = ("java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
"""For a short life: a quick start and few threads."""

_GOAL = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:build-classpath"


def classpath(pom):
    """The pom's dependencies, as `java -cp` takes them. Maven runs once for each content of the pom."""
    pom = Path(pom)
    if not shutil.which("java"):
        servers.unavailable(f"no Java for {pom.name}; on Debian, apt install default-jdk-headless maven")
    folder = programs.cache() / "maven"
    saved = folder / f"{hashlib.sha256(pom.read_bytes()).hexdigest()[:16]}.classpath"
    if not _is_whole(saved):
        with programs.locked(folder / "repository"):
            if not _is_whole(saved):
                _fetch(pom, folder / "repository", saved)
    return saved.read_text()


def compiled(source, jars):
    """The classpath `jars`, with the classes of one Java file. It is compiled once for each content."""
    classes = programs.cache() / "maven" / hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    with programs.locked(classes):
        if not classes.exists():
            draft = classes.with_suffix(".new")
            flags = [f"-J{flag}" for flag in JAVA[1:]]
            subprocess.run(["javac", *flags, "-proc:none", "-cp", jars, "-d", draft, source], check=True)
            draft.rename(classes)
    return f"{jars}{os.pathsep}{classes}"


def _is_whole(saved):
    return saved.exists() and all(map(os.path.exists, saved.read_text().split(os.pathsep)))


def _fetch(pom, repository, saved):
    if not shutil.which("mvn"):
        servers.unavailable(f"no Maven to fetch the jars of {pom.name}; on Debian, apt install maven")
    draft = saved.with_suffix(".new")
    command = ["mvn", "-B", "-q", "-f", pom, f"-Dmaven.repo.local={repository}", f"-Dmdep.outputFile={draft}", _GOAL]
    env = {"MAVEN_OPTS": " ".join(JAVA[1:])} | os.environ
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=env)
    if done.returncode:
        servers.unavailable(f"Maven could not fetch the jars of {pom.name}:\n{done.stdout[:2000]}")
    draft.replace(saved)


if __name__ == "__main__":
    for each in sorted(Path(__file__).parents[1].rglob("*.pom.xml")):
        print(f"{each.name}: {len(classpath(each).split(os.pathsep))} jars")
