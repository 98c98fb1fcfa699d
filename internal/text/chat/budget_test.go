package chat_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/limittest"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// repeated runs a statement that may change ns.v, which begins as start.
func repeated(start string, thousands int, body string) string {
	return fmt.Sprintf(`{%% set ns = namespace(v=%s) %%}{%% for i in range(%d) %%}{%% for j in range(1000) %%}%s{%% endfor %%}{%% endfor %%}`,
		start, thousands, body)
}

const (
	work   = "the limit of work"
	memory = "the limit of memory"
	depth  = "the limit of depth"

	// big has 100 KB. tree has a trillion leaves, but shares them, so that it takes almost no memory.
	big  = `{% set big = 'a' * 100000 %}`
	tree = `{% set ns = namespace(v=[]) %}{% for i in range(40) %}{% set ns.v = [ns.v, ns.v] %}{% endfor %}`
)

var runaways = []struct{ name, source, limit string }{
	{"a macro that calls itself", `{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}`, depth},
	{"a macro that calls itself twice", `{% macro f(n) %}{{ f(n-1) ~ f(n-1) if n }}{% endmacro %}{{ f(60) }}`, work},
	{"a list nested 9 million deep", repeated(`[]`, 9000, `{% set ns.v = [ns.v] %}`) + `{{ ns.v == ns.v }}`, memory},
	{"comparing deep lists", repeated(`[]`, 5, `{% set ns.v = [ns.v] %}`) + `{{ ns.v == ns.v }}`, depth},
	{"ordering deep lists", repeated(`[]`, 5, `{% set ns.v = [ns.v] %}`) + `{{ ns.v < ns.v }}`, depth},
	{"comparing deep dicts", repeated(`{}`, 5, `{% set ns.v = {'a': ns.v} %}`) + `{{ ns.v == ns.v }}`, depth},
	{"printing a deep list", repeated(`[]`, 5, `{% set ns.v = [ns.v] %}`) + `{{ ns.v }}`, depth},
	{"a deep list as JSON", repeated(`[]`, 5, `{% set ns.v = [ns.v] %}`) + `{{ ns.v|tojson }}`, depth},
	{"a deep tuple as a key", repeated(`()`, 5, `{% set ns.v = (ns.v,) %}`) + `{{ {ns.v: 1}|length }}`, depth},
	{"a long sum", `{{ 1` + strings.Repeat("+1", 5000) + ` }}`, depth},
	{"comparing a shared tree", tree + `{{ ns.v == ns.v }}`, work},
	{"printing a shared tree", tree + `{{ ns.v }}`, memory},
	{"a shared tree as JSON", tree + `{{ ns.v|tojson(indent=4) }}`, memory},
	{"a hoard of 60 MB strings", repeated(`[]`, 1, `{% set ns.v = ns.v + ['a' * 60000000] %}`), memory},
	{"a hoard of smaller strings", big + repeated(`[]`, 1, `{% set ns.v = ns.v + [big ~ j] %}`), memory},
	{"a hoard in bound methods", big + repeated(`[]`, 1, `{% set ns.v = ns.v + [(big ~ j).upper] %}`), memory},
	{"a hoard in keys", big + repeated(`[]`, 1, `{% set ns.v = ns.v + [{(big, j): 1}] %}`), memory},
	{"a hoard in loops", big + repeated(`[]`, 1, `{% for x in [big ~ j] %}{% set ns.v = ns.v + [loop] %}{% endfor %}`), memory},
	{"a hoard in macros' scopes", big + `{% macro keep(ns, s) %}{% macro m() %}{% endmacro %}{% set ns.v = [ns.v, m] %}{% endmacro %}` +
		repeated(`[]`, 1, `{{ keep(ns, big ~ j) }}`), memory},
	{"a hoard in operands", big + `{% macro f() %}{{ [big ~ 1, f()] }}{% endmacro %}{{ f() }}`, memory},
	{"a hoard in unfinished output", big + `{% macro f() %}{{ big }}{{ f() }}{% endmacro %}{{ f() }}`, memory},
	{"a list that doubles", repeated(`[1]`, 1, `{% set ns.v = ns.v + ns.v %}`), memory},
	{"a tuple that doubles", repeated(`(1,)`, 1, `{% set ns.v = ns.v + ns.v %}`), memory},
	{"a string that doubles", repeated(`'a'`, 1, `{% set ns.v = ns.v + ns.v %}`), memory},
	{"safe text that doubles", repeated(`'a'|safe`, 1, `{% set ns.v = ns.v + ns.v %}`), memory},
	{"a long repeat", `{{ 'a' * 10 ** 12 }}`, memory},
	{"replacing", big + `{{ big.replace('a', big) }}`, memory},
	{"joining", big + `{{ range(50000)|join(big) }}`, memory},
	{"indenting", big + `{{ ('a\n' * 50000)|indent(big) }}`, memory},
	{"padding", `{{ ('%999999d' * 1000) % ((1,) + (1, 1, 1, 1, 1, 1, 1, 1)) }}`, memory},
	{"formatting", big + `{{ ('{0}' * 50000).format(big) }}`, memory},
	{"mapping", big + `{{ ([big] * 50000)|map('upper')|list|length }}`, memory},
	{"sorting", `{{ (['A' * 100000] * 50000)|sort|length }}`, memory},
	{"endless output", big + repeated(`0`, 1, `{{ big }}`), memory},
	{"empty loops", repeated(`0`, 99999, ``), work},
	{"long ranges in loops", repeated(`0`, 99999, `{% set x = range(99999)|list %}`), memory},
	{"ranges in loops", repeated(`0`, 9999, `{% set x = range(9999)|list %}`), work},
	{"searching in loops", big + repeated(`0`, 99999, `{% if 'ab' in big %}{% endif %}`), work},
	{"stripping", big + `{{ big.strip('b' * 500000 ~ 'a') }}`, work},
}

func TestARunawayTemplateEndsWithAnErrorThatNamesTheLimit(t *testing.T) {
	dir := t.TempDir()
	for _, c := range runaways {
		t.Run(c.name, func(t *testing.T) {
			var err error
			limittest.Cap(t, 64<<20, time.Minute, func() { _, err = render(c.source, dir, hello) })
			if err == nil || !strings.Contains(err.Error(), c.limit) {
				t.Errorf("got %v, want an error about %s", err, c.limit)
			}
		})
	}
}

// Each of these makes 100 MB or more, and keeps only small parts of it. A part must not keep the whole alive.
func TestPartsOfLargeValuesDoNotHoldThem(t *testing.T) {
	dir := t.TempDir()
	for _, part := range []string{
		`(big ~ ' x').split(' ')[1]`, `(big ~ ' x').partition(' ')[2]`, `(big ~ 'x').removeprefix(big)`,
		`([1] * 10000)[:1]`, `messages[big ~ j]`,
	} {
		var err error
		source := big + repeated(`[]`, 1, `{% if j is even %}{% set ns.v = [ns.v, `+part+`] %}{% endif %}`)
		peak := limittest.Peak(func() { _, err = render(source, dir, hello) })
		if err != nil && !strings.Contains(err.Error(), work) {
			t.Errorf("%s: %v", part, err)
		}
		if peak > 24<<20 {
			t.Errorf("%s: took %d MiB", part, peak>>20)
		}
	}
}

func TestATemplateThatIsTooDeepOrLongIsNotParsed(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct{ start, piece, want string }{
		{"{{ ", "(", "nested over"}, {"{{ ", "not ", "nested over"}, {"{{ ", "-", "nested over"},
		{"{{ ", "a or ", "nested over"}, {"{% for ", "(", "nested over"}, {"", "{%if a%}", "nested over"},
		{"{% if a %}", "{%elif a%}", "nested over"}, {"{{ ", "a", "a name has over"},
		{"", strings.Repeat("a", 1000), "over the limit of 1 MiB"},
	} {
		_, err := chat.Parse(c.start+strings.Repeat(c.piece, 2000)+"{{ a }}"[3*min(len(c.start), 1):], dir)
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("many of %.20q: got %v, want %q", c.piece, err, c.want)
		}
	}
}

// endsAfter is a context that ends when it has been asked a number of times.
type endsAfter struct {
	context.Context
	cancel context.CancelFunc
	asked  int
}

func (c *endsAfter) Err() error {
	c.asked++
	if c.asked == 100 {
		c.cancel()
	}
	return c.Context.Err()
}

func TestARenderEndsWithItsContext(t *testing.T) {
	template := must(chat.Parse(repeated(`0`, 9999, `{% set x = range(9999)|list %}`), t.TempDir()))(t)
	ctx := new(endsAfter)
	ctx.Context, ctx.cancel = context.WithCancel(t.Context())
	if _, err := template.Render(ctx, hello); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
}

func conversation(turns, bytesEach int) chat.Input {
	messages := make([]map[string]string, turns)
	for i := range messages {
		messages[i] = map[string]string{"role": []string{"user", "assistant"}[i%2], "content": strings.Repeat("x", bytesEach)}
	}
	raw, _ := json.Marshal(messages)
	return chat.Input{Messages: raw}
}

// Published templates do each of these things, whose cost grows with the square of a conversation's length.
func TestLongConversationsRender(t *testing.T) {
	const each = `{% for m in messages %}`
	for _, c := range []struct {
		name, source     string
		turns, bytesEach int
	}{
		{"the most messages", each + `{{ '<' + m.role + '>' + m.content|trim + '\n' }}{% endfor %}`, 8192, 1000},
		{"the shortest messages", each + `{{ m.content }}{% endfor %}`, 8192, 1},
		{"one huge message", each + `{% set c = m.content.split('</think>')[-1].lstrip('\n') %}{{ '<' + c + '>' }}{% endfor %}`, 1, 8 << 20},
		{"gathering the prompt in a string", `{% set ns = namespace(out='') %}` + each +
			`{% set ns.out = ns.out + m.content + '\n' %}{% endfor %}{{ ns.out }}`, 2000, 100},
		{"gathering messages in a list", `{% set ns = namespace(all=[]) %}` + each +
			`{% set ns.all = ns.all + [m] %}{% endfor %}{{ ns.all|join(attribute='content') }}`, 4000, 20},
		{"looking ahead from each message", each +
			`{% for later in messages[loop.index:] %}{% if later.role == 'tool' %}!{% endif %}{% endfor %}{{ m.content }}{% endfor %}`, 1000, 20},
	} {
		t.Run(c.name, func(t *testing.T) {
			prompt := must(render(c.source, t.TempDir(), conversation(c.turns, c.bytesEach)))(t)
			if got := strings.Count(prompt, "x"); got != c.turns*c.bytesEach {
				t.Errorf("the prompt has %d bytes of content, want %d", got, c.turns*c.bytesEach)
			}
		})
	}
}

func TestARenderHoldsNoMoreThanItSays(t *testing.T) {
	in := conversation(1000, 1000)
	for _, item := range []string{`messages[j].content * 100`, `range(1000)`, `messages[j].content|list`} {
		template := must(chat.Parse(repeated(`[]`, 1000, `{% set ns.v = [ns.v, `+item+`] %}`), t.TempDir()))(t)
		var err error
		peak := limittest.Peak(func() { _, err = template.Render(t.Context(), in) })
		if err == nil || !strings.Contains(err.Error(), memory) {
			t.Errorf("%s: got %v, want an error about memory", item, err)
		}
		// The quarter is for garbage that a collection in progress cannot tell from what is in use.
		if stated := chat.MemoryToRender(len(in.Messages)); peak > stated+stated/4 {
			t.Errorf("%s: took %d bytes, where %d were stated", item, peak, stated)
		}
	}
}

func FuzzRender(f *testing.F) {
	ref, dir := readReference(f), f.TempDir()
	for source := range ref.Snippets {
		f.Add(source)
	}
	for path := range ref.Templates {
		f.Add(string(must(os.ReadFile(path))(f)))
	}
	for _, c := range runaways {
		if c.limit != work && len(c.source) < 1000 {
			f.Add(c.source)
		}
	}
	in := ref.input("one call")
	f.Fuzz(func(t *testing.T, source string) {
		limittest.Cap(t, 64<<20, 9*time.Second, func() {
			if _, err := render(source, dir, in); err != nil && strings.HasPrefix(err.Error(), "chat template: template failed") {
				t.Fatal(err)
			}
		})
	})
}
