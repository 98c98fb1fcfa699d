package generate

import (
	"cmp"
	"slices"

	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// Infill asks for the text between a source's text and a suffix, which is called fill-in-the-middle.
type Infill struct {
	// Field holds the suffix.
	Field  Field
	Suffix string
	// Start is how the text in between begins.
	Start string
	// IsInProject shows the model the Files first. It also lets a prompt that is too long lose its farthest parts.
	IsInProject bool
	Files       []File
}

// File is a part of another file of the project.
type File struct{ Name, Text string }

func (f *Infill) bytes() int {
	if f == nil {
		return 0
	}
	size := len(f.Suffix) + len(f.Start)
	for _, file := range f.Files {
		size += len(file.Name) + len(file.Text)
	}
	return size
}

// infillMarks are the tokens with which a model was trained to fill in. Each is one token, or none if it has no such.
type infillMarks struct {
	prefix, suffix, middle []int32
	project, file          []int32
	// ends are the tokens with which a model goes on to another file or another example.
	ends []int32
}

func infillMarksOf(t *tokenizer.Tokenizer, vocab int) (m infillMarks) {
	all := func(pieces ...string) (ids []int32) {
		for _, piece := range pieces {
			if id, ok := t.ID(piece); ok && int(id) < vocab {
				ids = append(ids, id)
			}
		}
		return ids
	}
	first := func(pieces ...string) []int32 {
		ids := all(pieces...)
		return ids[:min(1, len(ids))]
	}
	m.prefix = first("<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "▁<PRE>", "<PRE>", "<|code_prefix|>", "<|prefix|>")
	m.suffix = first("<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "▁<SUF>", "<SUF>", "<|code_suffix|>", "<|suffix|>")
	m.middle = first("<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "▁<MID>", "<MID>", "<|code_middle|>", "<|middle|>")
	m.project = first("<|repo_name|>", "<|fim_repo|>", "<fim-repo>", "<REPO>", "<reponame>")
	m.file = first("<|file_sep|>")
	m.ends = slices.Concat(m.prefix, m.suffix, m.middle, m.project, m.file,
		all("<|fim_pad|>", "<fim_pad>", "<fim-pad>", "<|file_separator|>", "<file_sep>", "<|endoftext|>", "▁<EOT>", "<EOT>"))
	return m
}

// infillPrompt lays out a source as PREFIX text SUFFIX text MIDDLE, after the project's other files.
func infillPrompt(p *prompter, source Source) (tokens []int32, isCut bool, err error) {
	infill, marks := source.Infill, &p.vocabulary.infill
	if len(marks.prefix)*len(marks.suffix)*len(marks.middle) == 0 {
		return nil, false, infill.Field.errorf("needs a model that was trained to fill in the middle, such as Qwen2.5-Coder; this one has no tokens for that")
	}
	if !infill.IsInProject {
		if err := p.checkSize(source.Field, len(source.Text)+infill.bytes()); err != nil {
			return nil, false, err
		}
	}
	e := &plainEncoder{prompter: p, tokenizer: p.vocabulary.tokenizer.Plain()}
	defer e.release()
	var head, files []int32
	if p.request.Input.AddsSpecialTokens {
		head = p.vocabulary.tokenizer.Prefix()
	}
	prefix, suffix, start := e.encode(source.Text), e.encode(infill.Suffix), e.encode(infill.Start)
	if infill.IsInProject {
		const markCount = 3
		room := max(0, infillRoom(p)-len(head)-len(start)-markCount)
		isCut = len(prefix)+len(suffix) > room
		// What comes before the cursor says more, so it gets three quarters if both are long.
		suffix = suffix[:min(len(suffix), max(room/4, room-len(prefix)))]
		prefix = prefix[max(0, len(prefix)+len(suffix)-room):]
		var areFilesCut bool
		files, areFilesCut = projectPrompt(e, infill.Files, room-len(prefix)-len(suffix))
		isCut = isCut || areFilesCut
	}
	tokens = slices.Concat(head, files, marks.prefix, prefix, start, marks.suffix, suffix, marks.middle)
	return tokens, isCut, cmp.Or(e.err, p.vocabulary.checkKnown(source.Field, tokens))
}

// infillRoom leaves the reply its tokens, but at most half of the context, and a quarter if it has no limit.
func infillRoom(p *prompter) int {
	if p.request.MaxTokens == AsManyAsFit {
		return p.longest - p.longest/4
	}
	return p.longest - min(p.request.MaxTokens, p.longest/2)
}

// projectPrompt keeps as many of the last files as fit. Editors send no names for the project and the current file,
// so these are the ones that llama-server uses.
func projectPrompt(e *plainEncoder, files []File, room int) (tokens []int32, isCut bool) {
	marks := &e.prompter.vocabulary.infill
	var opening, closing []int32
	if len(marks.project) > 0 {
		opening = slices.Concat(marks.project, e.encode("myproject\n"))
	}
	if len(marks.file) > 0 {
		closing = slices.Concat(marks.file, e.encode("filename\n"))
	}
	if room -= len(opening) + len(closing); room < 0 {
		return nil, len(files) > 0
	}
	backward := [][]int32{closing}
	for _, file := range slices.Backward(files) {
		heading := "\n\n--- snippet ---\n\n"
		if len(marks.file) > 0 {
			heading = file.Name + "\n"
		}
		encoded := slices.Concat(marks.file, e.encode(heading), e.encode(file.Text))
		if room -= len(encoded); room < 0 {
			isCut = true
			break
		}
		backward = append(backward, encoded)
	}
	backward = append(backward, opening)
	slices.Reverse(backward)
	return slices.Concat(backward...), isCut
}

// plainEncoder tokenizes source code, in which the spelling of a special token is only text. It keeps its first error.
type plainEncoder struct {
	prompter  *prompter
	tokenizer *tokenizer.Tokenizer
	heldBytes int64
	err       error
}

func (e *plainEncoder) encode(text string) (tokens []int32) {
	// The tokens are copied once more as they are joined.
	const copies = 2
	if e.err != nil || text == "" {
		return nil
	}
	p := e.prompter
	if tokens, e.err = tokenize(p.payer, e.tokenizer, text, false, p.textBytes); e.err != nil {
		return nil
	}
	size := copies * tokenIDBytes * int64(cap(tokens))
	if e.err = p.account.Reserve(size, "its prompts"); e.err != nil {
		return nil
	}
	e.heldBytes += size
	return tokens
}

func (e *plainEncoder) release() { e.prompter.account.Release(e.heldBytes) }
