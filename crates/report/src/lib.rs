//! Reports, plots, ADR decisions and comparisons, drawn from saved results.
