// The kinds of panel, typed by Grafana's own schema.

/** @import { Dashboard, GraphFieldConfig, Panel, RowPanel, VariableModel } from "@grafana/schema" */
/** @import { Options as StatOptions } from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen" */
/** @import { Options as TableOptions } from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen" */
/** @import { Options as GraphOptions } from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen" */
/** @typedef {{ title: string, description: string, unit: string }} About */
/** @typedef {{ title: string, unit: string, expr: string, alarmAt?: number }} Column */

import * as grafana from "@grafana/schema";

const GRID_WIDTH = 24;
const datasource = { type: "prometheus", uid: "${datasource}" };

/** @type {(index: number) => string} */
const refId = (index) => String.fromCharCode(65 + index);

/** @type {(alarmAt: number | undefined) => grafana.ThresholdsConfig} */
const thresholds = (alarmAt) => ({
  mode: grafana.ThresholdsMode.Absolute,
  steps: [
    { color: "text", value: null },
    ...(alarmAt === undefined ? [] : [{ color: "red", value: alarmAt }]),
  ],
});

/** One number, which turns red at `alarmAt`. @type {(about: About, expr: string, alarmAt?: number) => Panel} */
export const stat = ({ title, description, unit }, expr, alarmAt) => ({
  type: "stat",
  title,
  description,
  datasource,
  targets: [{ refId: "A", expr, instant: true }],
  fieldConfig: { defaults: { unit, thresholds: thresholds(alarmAt) }, overrides: [] },
  options: /** @satisfies {StatOptions} */ ({
    colorMode: grafana.BigValueColorMode.Value,
    graphMode: grafana.BigValueGraphMode.None,
    justifyMode: grafana.BigValueJustifyMode.Auto,
    orientation: grafana.VizOrientation.Auto,
    percentChangeColorMode: grafana.PercentChangeColorMode.Standard,
    reduceOptions: { calcs: ["lastNotNull"] },
    showPercentChange: false,
    textMode: grafana.BigValueTextMode.Value,
    wideLayout: true,
  }),
});

/**
 * `series` has the query for each legend.
 * @type {(about: About & { startsAtZero?: boolean }, series: Record<string, string>) => Panel}
 */
export const graph = ({ title, description, unit, startsAtZero = true }, series) => ({
  type: "timeseries",
  title,
  description,
  datasource,
  targets: Object.entries(series).map(([legendFormat, expr], index) => ({
    refId: refId(index),
    expr,
    legendFormat,
  })),
  fieldConfig: {
    defaults: {
      unit,
      ...(startsAtZero && { min: 0 }),
      color: { mode: grafana.FieldColorModeId.PaletteClassic },
      custom: /** @satisfies {GraphFieldConfig} */ ({
        fillOpacity: 8,
        lineWidth: 1,
        showPoints: grafana.VisibilityMode.Never,
      }),
    },
    overrides: [],
  },
  options: /** @satisfies {GraphOptions} */ ({
    legend: { calcs: [], displayMode: grafana.LegendDisplayMode.List, placement: "bottom", showLegend: true },
    tooltip: { mode: grafana.TooltipDisplayMode.Multi, sort: grafana.SortOrder.Descending },
  }),
});

/** @type {(name: string, properties: Record<string, unknown>) => grafana.FieldConfigSource["overrides"][number]} */
const override = (name, properties) => ({
  matcher: { id: "byName", options: name },
  properties: Object.entries(properties).map(([id, value]) => ({ id, value })),
});

/**
 * A row for each value of `labels`, sorted by the first column.
 * @param {Omit<About, "unit">} about
 * @param {Record<string, string>} labels each label's heading
 * @param {Column[]} columns
 * @param {Record<string, string>} [links] where a click on a label leads
 * @returns {Panel}
 */
export const table = ({ title, description }, labels, columns, links = {}) => ({
  type: "table",
  title,
  description,
  datasource,
  targets: columns.map(({ expr }, index) => ({ refId: refId(index), expr, instant: true, format: "table" })),
  transformations: [
    { id: "merge", options: {} },
    {
      id: "organize",
      options: {
        excludeByName: { Time: true },
        indexByName: Object.fromEntries(
          [...Object.keys(labels), ...columns.map((_, index) => `Value #${refId(index)}`)].map(
            (name, index) => [name, index],
          ),
        ),
        renameByName: {
          ...labels,
          ...Object.fromEntries(columns.map((one, index) => [`Value #${refId(index)}`, one.title])),
        },
      },
    },
  ],
  fieldConfig: {
    defaults: {},
    overrides: [
      ...columns.map(({ title, unit, alarmAt }) =>
        override(title, {
          unit,
          thresholds: thresholds(alarmAt),
          "custom.cellOptions": { type: grafana.TableCellDisplayMode.ColorText },
        }),
      ),
      ...Object.entries(links).map(([heading, url]) =>
        override(heading, { links: [{ title: "Open", url }] }),
      ),
    ],
  },
  options: /** @satisfies {TableOptions} */ ({
    frameIndex: 0,
    showHeader: true,
    sortBy: columns.slice(0, 1).map(({ title }) => ({ displayName: title, desc: true })),
  }),
});

/** @type {(title: string) => RowPanel} */
export const heading = (title) => ({ type: "row", title, id: 0, collapsed: false, panels: [] });

/** @type {(name: "stream" | "group", series: string, isMultiple: boolean) => VariableModel} */
export const variable = (name, series, isMultiple) => ({
  type: "query",
  name,
  label: name === "stream" ? "Stream" : "Group",
  description: `The ${name}${isMultiple ? "s" : ""} to show.`,
  datasource,
  query: `label_values(${series}, ${name})`,
  refresh: grafana.VariableRefresh.onTimeRangeChanged,
  sort: grafana.VariableSort.alphabeticalAsc,
  multi: isMultiple,
  includeAll: isMultiple,
  ...(isMultiple && { current: { text: "All", value: "$__all" } }),
});

/**
 * @param {{ uid: string, title: string, description: string }} about
 * @param {VariableModel[]} variables
 * @param {(Panel | RowPanel)[][]} lines the panels of each share the width
 * @returns {Dashboard}
 */
export function dashboard(about, variables, lines) {
  let [y, id] = [0, 0];
  const panels = lines.flatMap((line) => {
    const [h, w] = [{ row: 1, stat: 4 }[line[0]?.type ?? ""] ?? 8, GRID_WIDTH / line.length];
    y += h;
    return line.map((panel, index) => ({ ...panel, id: ++id, gridPos: { x: index * w, y: y - h, w, h } }));
  });
  /** @type {VariableModel} */
  const source = { type: "datasource", name: "datasource", label: "Data source", query: "prometheus" };
  return {
    ...about,
    tags: ["anabranch"],
    schemaVersion: 39,
    graphTooltip: grafana.DashboardCursorSync.Crosshair,
    refresh: "30s",
    time: { from: "now-1h", to: "now" },
    templating: { list: [source, ...variables] },
    panels,
  };
}
