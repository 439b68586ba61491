// What the page uses of the libraries that web.cmake embeds, each of which defines one global.

interface MarkdownToken {
  raw: string;
}

declare const marked: {
  use(extension: object): void;
  lexer(text: string): MarkdownToken[] & { links: object };
  parser(tokens: MarkdownToken[]): string;
};

declare const DOMPurify: {
  (root: Window): typeof DOMPurify;
  sanitize(html: string, options: { RETURN_DOM_FRAGMENT: true; [option: string]: unknown }): DocumentFragment;
};

declare const hljs: {
  configure(options: object): void;
  getLanguage(name: string): object | undefined;
  highlight(language: string, text: string, ignoreIllegals: boolean): { value: string };
};

declare const katex: {
  renderToString(tex: string, options: object): string;
};

declare class Chart {
  constructor(canvas: HTMLCanvasElement, configuration: object);
  data: { datasets: object[] };
  options: { scales: Record<"x" | "y", { min: number; max: number }> };
  update(): void;
}
