// Runs the WebAssembly build, and supplies its one import.
const fs = require("node:fs");
const board = { put: (character) => process.stdout.write(String.fromCharCode(character)) };
new WebAssembly.Instance(new WebAssembly.Module(fs.readFileSync(process.argv[2])), { board }).exports._start();
