import { render } from "preact";
import { App } from "./App";
import { savedPage } from "./saved";
import "./styles/theme.css";
import "./styles/layout.css";
import "./styles/tables.css";
import "./styles/stacks.css";
import "./styles/steps.css";

const saved = document.getElementById("saved");
render(saved ? await savedPage(saved.textContent) : <App />, document.body);
