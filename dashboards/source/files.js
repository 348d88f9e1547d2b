import group from "./group.js";
import overview from "./overview.js";

/** Each dashboard, and where its JSON is kept. */
export const FILES = Object.entries({ overview, group }).map(([name, dashboard]) => ({
  url: new URL(`../grafana/dashboards/${name}.json`, import.meta.url),
  json: `${JSON.stringify(dashboard, null, 2)}\n`,
}));
