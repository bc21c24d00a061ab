// Shows what the daemon that served the page has recorded.

import { Session } from "./session.js";

new Session().follow();
