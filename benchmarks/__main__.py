"""The benchmarks that use a GPU where there is one, in one command. They download nothing."""

import subprocess
import sys

if __name__ == "__main__":
    codes = [
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode for name in ("extraction", "training")
    ]
    sys.exit(any(codes))
