// Bundles the views once for each place that shows them, or with --tests bundles the unit tests.
import { readFile } from "node:fs/promises";

import { build, transform } from "esbuild";

// A style sheet is imported as its text, so that each bundle is one file.
const styleSheets = {
  name: "style sheets",
  setup({ onLoad }) {
    onLoad({ filter: /\.css$/ }, async ({ path }) => {
      const { code } = await transform(await readFile(path), { loader: "css", minify: true });
      return { contents: code, loader: "text" };
    });
  },
};

const shared = { bundle: true, format: "esm", target: "es2022", plugins: [styleSheets] };

if (process.argv.includes("--tests")) {
  await build({
    ...shared,
    entryPoints: ["test/*.test.ts"],
    platform: "node",
    outdir: "lib/test",
    outExtension: { ".js": ".mjs" },
  });
} else {
  await build({
    ...shared,
    entryPoints: ["src/widget.ts", "src/loader.ts", "src/page.ts"],
    minify: true,
    outdir: "../tensorscope/browser/static",
  });
  await build({
    ...shared,
    entryPoints: ["src/lab/index.ts"],
    external: ["@jupyterlab/*", "@lumino/*"],
    outfile: "lib/index.js",
  });
}
