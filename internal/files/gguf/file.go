package gguf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// File is an open file and its header.
type File struct {
	*Header
	*os.File
	Size int64
}

// IsFile reports whether a model's path names a file, which can only be a GGUF, and not a folder.
func IsFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}

// Open reads the header of one file.
func Open(path string) (*File, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	} else if !info.Mode().IsRegular() { // opening a pipe would wait for its writer
		return nil, fmt.Errorf("%s is not a regular file: save the model to a file first", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	header, err := Parse(file, info.Size())
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s %w", path, err)
	}
	return &File{header, file, info.Size()}, nil
}

// Read gives the keys of a file to a function, and adds the file's name to what goes wrong.
func Read[T any](path string, read func(*Header) (T, error)) (result T, err error) {
	file, err := Open(path)
	if err != nil {
		return result, err
	}
	defer file.Close()
	result, err = read(file.Header)
	return result, file.Explain(err)
}

// Explain names the file in an error about its keys. A key that could not be read comes first, as the likely cause.
func (f *File) Explain(err error) error {
	if f.Err() != nil {
		return fmt.Errorf("%s %w", f.Name(), f.Err())
	} else if err != nil {
		return fmt.Errorf("%s: %w", f.Name(), err)
	}
	return nil
}

// OpenParts opens all the files of a model, given the first, and checks that they belong together.
func OpenParts(path string) (parts []*File, err error) {
	first, err := Open(path)
	if err != nil {
		return nil, err
	}
	parts = []*File{first}
	names, count := Parts(path), max(first.Int("split.count", 1), 1)
	if count == 1 {
		names = []string{path}
	} else if count != len(names) {
		err = fmt.Errorf("%s is part %d of %d of a model: download all the parts, and keep their names, such as NAME%s",
			path, first.Int("split.no", 0)+1, count, partSuffix(1, count))
	}
	for i := 1; err == nil && i < len(names); i++ {
		var part *File
		if part, err = Open(names[i]); err == nil {
			parts = append(parts, part)
		} else if errors.Is(err, fs.ErrNotExist) {
			err = missingPart(names, i)
		}
	}
	if err == nil {
		err = checkParts(parts)
	}
	if err != nil {
		for _, part := range parts {
			part.Close()
		}
		return nil, err
	}
	return parts, nil
}

func missingPart(names []string, i int) error {
	return fmt.Errorf("%s, part %d of the model's %d, is missing: download it into the same folder", names[i], i+1, len(names))
}

func checkParts(parts []*File) error {
	const fix = "download the parts again, from one source"
	first, tensors := parts[0], 0
	for i, part := range parts {
		number, count := part.Int("split.no", 0), max(part.Int("split.count", 1), 1)
		if number != i || count != len(parts) || part.Err() != nil {
			return part.Explain(fmt.Errorf("it says that it is part %d of %d, not %d of %d: %s", number+1, count, i+1, len(parts), fix))
		}
		tensors += len(part.Tensors)
	}
	if want := first.Int("split.tensors.count", tensors); len(parts) > 1 && want != tensors {
		return first.Explain(fmt.Errorf("the model has %d tensors, but its parts hold %d: %s", want, tensors, fix))
	}
	return first.Explain(nil)
}
