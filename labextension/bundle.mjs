// Bundles the views once for each place that shows them, or with --tests bundles the unit tests.
import { readdir, readFile, writeFile } from "node:fs/promises";

import { build, transform } from "esbuild";

const SCRIPTS = "../tensorscope/browser/static";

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

/** The notices that must go with the packages from which these files come. */
async function licenses(files) {
  const folders = new Set(
    files.flatMap((file) => file.match(/^.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []),
  );
  const notices = [...folders].map(async (folder) => {
    const name = (await readdir(folder)).find((each) => /^licen[sc]e/i.test(each));
    return `${folder.split("node_modules/").pop()}\n\n${await readFile(`${folder}/${name}`, "utf8")}`;
  });
  return (await Promise.all(notices)).join("\n\n");
}

if (process.argv.includes("--tests")) {
  await build({
    ...shared,
    entryPoints: ["test/*.test.ts"],
    platform: "node",
    outdir: "lib/test",
    outExtension: { ".js": ".mjs" },
  });
} else {
  const { metafile } = await build({
    ...shared,
    metafile: true,
    entryPoints: ["src/widget.ts", "src/loader.ts", "src/page.ts"],
    minify: true,
    outdir: SCRIPTS,
  });
  await writeFile(`${SCRIPTS}/licenses.txt`, await licenses(Object.keys(metafile.inputs)));
  await build({
    ...shared,
    entryPoints: ["src/lab/index.ts"],
    external: ["@jupyterlab/*", "@lumino/*"],
    outfile: "lib/index.js",
  });
}
