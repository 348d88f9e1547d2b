import { writeFileSync } from "node:fs";

import { FILES } from "./files.js";

for (const { url, json } of FILES) writeFileSync(url, json);
