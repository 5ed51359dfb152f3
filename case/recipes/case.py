"""The paper's recipe: the four-way mixture under the selective loss."""

from case.mixture import mixture

examples = mixture
