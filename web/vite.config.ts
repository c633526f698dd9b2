import { defineConfig } from "vite";

// Fixed file names and relative links: the server lists what it serves, and a proxy may add a path prefix.
export default defineConfig({
  base: "./",
  build: {
    outDir: "../streamprof/net/static",
    emptyOutDir: true,
    modulePreload: false,
    rolldownOptions: { output: { entryFileNames: "app.js", assetFileNames: "app[extname]" } },
  },
});
