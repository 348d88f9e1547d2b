// PromQL that both dashboards use. `of` is a list of label matchers.
//
// Partition numbers repeat in each step of a pipeline, so a partition is known by its `step` too. The first
// step has no such label.

/**
 * A member and a monitor, or two monitors, report the same gauge, so each partition counts once.
 * @type {(name: string, of: string) => string}
 */
export const gauge = (name, of) => `max by (stream, group, step, partition) (anabranch_${name}{${of}})`;

/** Each process counts only its own work, so these add up. @type {(name: string, of: string, by: string) => string} */
export const rate = (name, of, by) =>
  `sum by (${by}) (rate(anabranch_${name}_total{${of}}[$__rate_interval]))`;

/** How fast an offset rises. @type {(name: string, of: string, by: string) => string} */
const pace = (name, of, by) =>
  `sum by (${by}) (max by (stream, group, step, partition) (clamp_min(deriv(anabranch_${name}{${of}}[$__rate_interval]), 0)))`;

/** The monitor sees every producer, scraped or not. @type {(of: string, by: string) => string} */
export const published = (of, by) => `${pace("end_offset", of, by)} or ${rate("published_events", of, by)}`;

/**
 * Members count exactly; the monitor stands in where none is scraped. Later steps are left out, or an event
 * would count once in each.
 * @type {(of: string, by: string) => string}
 */
export const finished = (of, by) =>
  `${rate("processed_events", `${of}, step=""`, by)} or ${pace("committed_offset", `${of}, step=""`, by)}`;

/** 1 for each partition that no scraped member holds, and otherwise 0. @type {(of: string) => string} */
export const unowned = (of) =>
  `(1 - ${gauge("partition_active", of)}) or (0 * ${gauge("lag_events", of)} + 1)`;

/** @type {(name: string, of: string, by: string, legend: string) => Record<string, string>} */
export const percentiles = (name, of, by, legend) =>
  Object.fromEntries(
    [50, 99].map((percent) => [
      `${legend} p${percent}`.trim(),
      `histogram_quantile(${percent / 100}, sum by (le, ${by}) (rate(anabranch_${name}_seconds_bucket{${of}}[$__rate_interval])))`,
    ]),
  );
