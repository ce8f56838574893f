// Starts `trq lsp` for .trq files.

const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const server = { command: workspace.getConfiguration("trq").get("path"), args: ["lsp"] };
  client = new LanguageClient("trq", server, {
    documentSelector: [{ language: "trq" }],
    synchronize: { fileEvents: workspace.createFileSystemWatcher("**/*.trq") },
  });
  return client.start();
};

exports.deactivate = () => client?.stop();
