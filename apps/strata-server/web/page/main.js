// Starts the page, and shows the view that the address names: #monitor, #chat/ID, or a new chat.

import { currentId, drawContext, openConversation, startChat } from "./chat.js";
import { byId, markCurrent } from "./dom.js";
import { startModels } from "./models.js";
import { updateMonitor } from "./monitor.js";
import { startSettings } from "./settings.js";
import { markConversation, startSidebar } from "./sidebar.js";
import { refreshTelemetry, watchServer } from "./telemetry.js";
import { refreshTools } from "./tools.js";

const isMonitor = () => location.hash === "#monitor";

function showView() {
  const id = isMonitor() ? currentId() : location.hash.match(/^#chat\/(\w+)$/)?.[1] ?? "";
  byId("chat").hidden = isMonitor();
  byId("monitor").hidden = !isMonitor();
  byId("chat-tab").setAttribute("href", id ? `#chat/${id}` : "#");
  markCurrent(byId("chat-tab"), !isMonitor());
  markCurrent(byId("monitor-tab"), isMonitor());
  markConversation(isMonitor() ? "" : id);
  document.title = isMonitor() ? "Monitor · Strata" : "Strata";
  if (isMonitor()) refreshTelemetry();
  else openConversation(id);
}

startSettings();
startSidebar();
startChat();
startModels({ listed: drawContext, acted: refreshTelemetry });
showView();
addEventListener("hashchange", showView);
byId("refresh-tools").addEventListener("click", refreshTools);
watchServer({ wantsMap: isMonitor, connected: refreshTools, hear: updateMonitor });
