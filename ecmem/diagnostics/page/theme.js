// Light or dark: as the system has it, until the button is pressed.
function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  document.dispatchEvent(new Event("themechange"));
}

const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
setTheme(prefersDark.matches);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
document.querySelector("#theme").addEventListener("click", () => setTheme(!document.documentElement.classList.contains("dark")));
