// Ordinary types of zod's, each with a value of it. Run from a folder in which zod and zod-to-json-schema are installed.
// With no argument it prints their schemas. With "check" it reads [name, answer] pairs, and prints zod's verdicts.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

const require = createRequire(process.cwd() + "/");
const { z } = require("zod");
const { z: z3 } = require("zod/v3");
const { zodToJsonSchema } = require("zod-to-json-schema");

const uuid = "123e4567-e89b-42d3-a456-426614174000";
const moment = "2026-03-04T05:06:07Z";
const ulid = "01ARZ3NDEKTSV4RRFFQ69G5FAV";
const pets = (z) => [z.object({ kind: z.literal("cat"), lives: z.number() }), z.object({ kind: z.literal("dog") })];

const inBoth = (z) => {
  const tree = z.lazy(() => z.object({ name: z.string(), children: z.array(tree).optional() }));
  return {
    "int": [z.number().int(), -7],
    "nullable": [z.string().nullable(), null],
    "nullish object": [z.object({ a: z.number() }).nullish(), null],
    "positive": [z.number().positive().max(1), 1e-7],
    "enum": [z.enum(["a", "b"]), "b"],
    "optional members": [z.object({ high: z.number().optional(), low: z.number().optional() }), { low: 3, high: 8 }],
    "record": [z.record(z.string(), z.number()), { a: 1 }],
    "tuple": [z.tuple([z.string(), z.number()]), ["a", 1]],
    "tagged union": [z.discriminatedUnion("kind", pets(z)), { kind: "dog" }],
    "recursive": [tree, { name: "a", children: [{ name: "b" }] }],
    "email": [z.string().email(), "a.b+c@example.org"],
    "url": [z.string().url(), "https://example.org/a"],
    "uuid": [z.string().uuid(), uuid],
    "datetime": [z.string().datetime(), moment],
  };
};

const inZod4 = {
  "string": [z.string().describe("A name"), "Zürich"],
  "boolean": [z.boolean().default(true), false],
  "null": [z.null(), null],
  "unknown": [z.unknown(), [1]],
  "json": [z.json(), { a: [1, null] }],
  "int32": [z.int32(), -7],
  "float32": [z.float32(), 1.5],
  "cents": [z.number().nonnegative().multipleOf(0.01), 19.99],
  "literals": [z.literal(["a", 1, true]), 1],
  "short string": [z.string().min(1).max(20), "Ada"],
  "affixes": [z.string().startsWith("sk-").endsWith("!").includes("a"), "sk-a!"],
  "lowercase": [z.string().lowercase(), "abc"],
  "password": [z.string().regex(/^(?=.*[a-z])(?=.*[A-Z])(?=.*\d)[a-zA-Z\d]{8,}$/), "Hunter222"],
  "template literal": [z.templateLiteral([z.number(), z.enum(["px", "em"])]), "1.5em"],
  "httpUrl": [z.httpUrl(), "https://example.org/a"],
  "hostname": [z.hostname(), "example.org"],
  "guid": [z.guid(), uuid],
  "uuidv4": [z.uuidv4(), uuid],
  "cuid": [z.cuid(), "cjld2cjxh0000qzrmn831i7rn"],
  "cuid2": [z.cuid2(), "tz4a98xxat96iws9zmbrgj3a"],
  "ulid": [z.ulid(), ulid],
  "nanoid": [z.nanoid(), "V1StGXR8_Z5jdHi6B-myT"],
  "emoji": [z.emoji(), "👍"],
  "base64": [z.base64(), "YQ=="],
  "base64url": [z.base64url(), "YQ"],
  "hex": [z.hex(), "c0ffee"],
  "sha256": [z.hash("sha256"), "a".repeat(64)],
  "e164": [z.e164(), "+41441234567"],
  "ipv4": [z.ipv4(), "192.0.2.1"],
  "ipv6": [z.ipv6(), "2001:db8::1"],
  "cidrv4": [z.cidrv4(), "192.0.2.0/24"],
  "cidrv6": [z.cidrv6(), "2001:db8::/32"],
  "mac": [z.mac(), "00:1a:2b:3c:4d:5e"],
  "iso.date": [z.iso.date(), "2024-02-29"],
  "iso.time": [z.iso.time(), "05:06:07"],
  "iso.datetime with an offset": [z.iso.datetime({ offset: true }), "2026-03-04T05:06:07+01:00"],
  "iso.duration": [z.iso.duration(), "P1DT2H"],
  "array": [z.array(z.string()).min(1).max(3), ["a"]],
  "tuple with a rest": [z.tuple([z.string()], z.number()), ["a", 1, 2]],
  "union": [z.union([z.string(), z.number(), z.array(z.boolean())]), [true]],
  "intersection": [z.intersection(z.looseObject({ a: z.number() }), z.looseObject({ b: z.string() })), { a: 1, b: "x" }],
  "catchall": [z.object({ a: z.number() }).catchall(z.string()), { a: 1, b: "x" }],
  "record by enum": [z.record(z.enum(["a", "b"]), z.number()), { a: 1, b: 2 }],
  "partial record": [z.partialRecord(z.enum(["a", "b"]), z.number()), { b: 2 }],
  "record by uuid": [z.record(z.uuid(), z.string()), { [uuid]: "a" }],
  "optional never": [z.object({ a: z.never().optional() }), {}],
  "readonly": [z.array(z.number()).readonly(), [1]],
  "metadata": [z.string().meta({ id: "Name", title: "Name", ui: { widget: "text" } }), "a"],
  "contact": [z.object({ email: z.email(), cc: z.array(z.email()), at: z.iso.datetime(), site: z.url().nullable() }),
    { email: "a@example.org", cc: ["b@example.org"], at: moment, site: null }],
};

const inZod3 = {
  "ulid": [z3.string().ulid(), ulid],
  "ip": [z3.string().ip(), "192.0.2.1"],
  "duration": [z3.string().duration(), "PT5S"],
  "optional item": [z3.array(z3.string().optional()), ["a"]],
  "nullable enum": [z3.enum(["a", "b"]).nullable(), null],
};

const cases = new Map();
function add(generator, library, types, write) {
  for (const [name, [type, value]] of Object.entries(types)) {
    const object = library.object({ value: type });
    cases.set(`${generator}: ${name}`, { object, schema: write(object), example: { value } });
  }
}
add("zod 4", z, { ...inBoth(z), ...inZod4 }, (object) => z.toJSONSchema(object));
add("zod 3", z3, { ...inBoth(z3), ...inZod3 }, (object) => zodToJsonSchema(object));
add("zod 3 for OpenAPI", z3, Object.fromEntries(Object.entries(inBoth(z3)).slice(0, 4)), (object) => zodToJsonSchema(object, { target: "openApi3" }));

if (process.argv[2] === "check") {
  const answers = JSON.parse(readFileSync(0, "utf8"));
  console.log(JSON.stringify(answers.map(([name, answer]) => cases.get(name).object.safeParse(answer).success)));
} else {
  for (const { object, example } of cases.values()) object.parse(example);
  console.log(JSON.stringify([...cases].map(([name, { schema, example }]) => ({ name, schema, example }))));
}
