"""The groups of workloads, in the order in which they run and are reported."""

from bench import loading, procedures, totals, untidy, workloads

GROUPS = {
    group.__name__: list(group())
    for group in (
        workloads.remote,
        workloads.narrowed,
        totals.totals,
        workloads.stores,
        workloads.sides,
        workloads.subqueries,
        procedures.procedures,
        workloads.ranges,
        workloads.auto,
        workloads.local,
        workloads.named,
        untidy.untidy,
        workloads.writes,
        loading.loading,
        workloads.shared,
        workloads.scaling,
        workloads.memory,
        workloads.overhead,
        workloads.analytic,
        workloads.trade,
        workloads.abroad,
    )
}
