// The rules for the page's script. `.ci/run` puts this beside the linter.
import js from "@eslint/js";
import globals from "globals";

export default [js.configs.recommended, { languageOptions: { globals: globals.browser } }];
