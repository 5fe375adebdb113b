"""Settings come from flags, `TAILRACE_*` variables and `tailrace.toml`, in that order of precedence."""
